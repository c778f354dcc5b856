#include "partitioner/scratch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "base/words.h"
#include "graph/body.h"
#include "graph/liveness.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

// A node's sizes. What is absent or unknown counts as 1.
class NodeSizes {
 public:
  NodeSizes(const Graph& graph, const Sizes& sizes, const Graph::Node& node)
      : proto(*node.proto), graph_(graph), sizes_(sizes), node_(node) {
    for (const ValueId id : node.reads) {
      (graph[id].is_fixed() ? weights : in) += static_cast<double>(sizes.bytes[id]);
    }
    for (const ValueId id : node.outputs) out += static_cast<double>(sizes.bytes[id]);
  }

  [[nodiscard]] Shape shape(int input) const {
    const std::string name = input_of(proto, input);
    return name.empty() ? Shape()
                        : sizes_.types[graph_.id_of(name)].fixed_shape().value_or(Shape());
  }
  [[nodiscard]] double rank(int input) const { return static_cast<double>(shape(input).size()); }
  [[nodiscard]] double axis(int input, std::int64_t index) const {
    const Shape sizes = shape(input);
    if (index < 0) index += std::ssize(sizes);
    return index >= 0 && index < std::ssize(sizes)
               ? static_cast<double>(std::max<std::int64_t>(sizes[index], 1))
               : 1;
  }
  [[nodiscard]] double count(int input) const {
    return static_cast<double>(element_count(shape(input)).value_or(1));
  }
  [[nodiscard]] double result_count() const {
    return static_cast<double>(
        sizes_.types[node_.outputs.front()].fixed_shape().and_then(element_count).value_or(1));
  }
  [[nodiscard]] double attribute(const char* name, std::int64_t absent = 1) const {
    return static_cast<double>(integer_attribute(proto, name, absent));
  }
  [[nodiscard]] DataType type() const { return sizes_.types[node_.reads.front()].element; }
  [[nodiscard]] bool has_integers() const { return is_integer(type()); }
  [[nodiscard]] double float_bytes() const { return type() == DataType::fp64 ? 8 : 4; }

  const onnx::NodeProto& proto;
  double in = 0;  // In bytes.
  double weights = 0;
  double out = 0;

 private:
  const Graph& graph_;
  const Sizes& sizes_;
  const Graph::Node& node_;
};

double usual_bound(const NodeSizes& node) { return 3 * (node.in + node.out); }

// It unfolds one image at a time: each place of the kernel, for each channel and pixel.
double transposed_convolution(const NodeSizes& node) {
  const double pixels = node.count(0) / node.axis(0, 0) / node.axis(0, 1);
  return node.float_bytes() * pixels * node.count(1) / node.axis(1, 0) + node.weights;
}

// It works on blocks of 16 channels, and pads the last.
double convolution(const NodeSizes& node) {
  const auto padded = [](double bytes, double channels) {
    return std::fmod(channels, 16) == 0 ? 0 : bytes * std::ceil(channels / 16) * 16 / channels;
  };
  if (node.rank(0) != 4) return 0;
  return padded(node.out, node.axis(1, 0)) +
         (node.axis(0, 1) > 16 ? padded(node.in, node.axis(0, 1)) : 0);
}

// A record for each matrix of a batch.
double product(const NodeSizes& node) {
  if (node.rank(1) == 2 && !is_standard(node.proto, "QLinearMatMul")) return 0;
  const int other = is_standard(node.proto, "QLinearMatMul") ? 3 : 1;
  const double size = node.axis(0, -2) * (node.rank(other) > 1 ? node.axis(other, -1) : 1);
  return 160 * node.result_count() / (node.rank(other) > 1 ? size : 1);
}

double unfolded_convolution(const NodeSizes& node, int kernel) {
  const double pixels = node.result_count() / node.axis(0, 0) / node.axis(kernel, 0);
  return pixels * node.count(kernel) / node.axis(kernel, 0);
}

// Every gate at every step, the input reversed, and the outputs of each direction.
double recurrence(const NodeSizes& node) {
  const double steps = node.count(0) / node.axis(0, -1);
  const double gates = steps * node.axis(1, 0) * std::max(node.axis(1, 1), node.axis(1, 2));
  const double states = steps * node.axis(1, 0) * node.attribute("hidden_size");
  return node.float_bytes() * (gates + 2 * states) + node.in + node.weights;
}

// Operands are taken in pairs from the left, and each is transposed first.
double contraction(const NodeSizes& node) {
  const onnx::AttributeProto* attribute = find_attribute(node.proto, "equation");
  std::string equation = attribute != nullptr ? attribute->s() : "";
  std::erase(equation, ' ');
  const std::vector<std::string_view> terms =
      split(std::string_view(equation).substr(0, equation.find('-')), ',');
  std::map<char, double> axes;  // With all those of an ellipsis as one.
  double largest = 0;
  for (int input = 0; input < std::ssize(terms); ++input) {
    const std::string_view term = terms[input];
    const std::size_t dots = term.find('.');
    double rest = node.count(input);
    for (std::size_t at = 0; at < term.size(); ++at) {
      if (term[at] == '.') continue;
      const double size =
          node.axis(input, static_cast<std::int64_t>(at < dots ? at : at - term.size()));
      axes[term[at]] = std::max(axes[term[at]], size);
      rest /= size;
    }
    axes['.'] = std::max(axes['.'], rest);
    const std::string_view later =
        std::string_view(equation).substr(term.data() + term.size() - equation.data());
    double kept = 1;
    for (const auto& [letter, size] : axes) {
      if (letter == '.' || later.contains(letter) || std::ranges::count(equation, letter) == 1)
        kept *= size;
    }
    if (input + 1 < std::ssize(terms)) largest = std::max(largest, kept);
  }
  return 3 * node.float_bytes() * largest + 2 * (node.in + node.weights + node.out);
}

// Every head's scores at once, a mask of their size, and the inputs by head.
double attention(const NodeSizes& node) {
  const bool is_by_head = node.rank(0) == 4;
  const bool is_standards = is_standard(node.proto, "Attention");
  const double heads =
      is_by_head ? node.axis(0, 1) : node.attribute(is_standards ? "q_num_heads" : "num_heads");
  const double queries = node.axis(0, is_by_head ? 2 : 1);
  const bool projects = is_contrib(node.proto, "Attention") || is_contrib(node.proto, "QAttention");
  double keys = projects || node.rank(1) < 3 ? queries : node.axis(1, -2);
  const std::map<std::string, int> pasts{
      {"Attention", 4}, {"QAttention", 8}, {"GroupQueryAttention", 3}, {"MultiHeadAttention", 6}};
  if (const int past = pasts.at(node.proto.op_type()); node.rank(past) >= 4)
    keys += node.axis(past, -2);
  const double scores = 4 * node.axis(0, 0) * (heads + 1) * queries * keys;
  if (is_standards) return 2 * scores + node.in + node.out;
  return scores +
         4 * (projects ? 6 * node.count(0) : 2 * (node.count(0) + node.count(1) + node.count(2)));
}

double softmax(const NodeSizes& node) {
  const double axis = node.attribute("axis", -1);
  return axis == -1 || axis == node.rank(0) - 1 ? 0 : 2 * node.in;
}

// Lists of where each result starts, and of what it takes in.
double reduction(const NodeSizes& node) {
  return 8 * (node.result_count() + node.count(0) / std::max(node.result_count(), 1.0));
}

using Bound = double (*)(const NodeSizes&);

std::map<std::string, Bound, std::less<>> known_bounds() {
  std::map<std::string, Bound, std::less<>> bounds;
  const auto add = [&](std::string_view types, Bound bound) {
    for (const std::string_view type : split(types, ' ')) bounds.emplace(type, bound);
  };
  add("Abs Acos Acosh Add And Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift "
      "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip Concat ConstantOfShape Cos "
      "Cosh DequantizeLinear DynamicQuantizeLinear Elu EmbedLayerNormalization Equal Erf Exp "
      "Expand FastGelu Flatten Floor Gather GatherBlockQuantized Gelu Gemm GlobalAveragePool "
      "GlobalMaxPool Greater GreaterOrEqual HardSigmoid Identity InstanceNormalization IsInf "
      "IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log MaxPool Mul Neg Not Or PRelu Pow "
      "QuantizeLinear QuickGelu RMSNormalization Range Reciprocal Relu Reshape RotaryEmbedding "
      "Round Selu Shape Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Size "
      "SkipLayerNormalization SkipSimplifiedLayerNormalization Slice Softplus Softsign Split "
      "Sqrt Squeeze Sub Tan Tanh Tile Transpose Trilu Unsqueeze Xor",
      [](const NodeSizes&) { return 0.0; });
  add("Max Min Sum Mean BiasGelu Pad Upsample HardSwish",
      [](const NodeSizes& node) { return node.out; });
  add("Where", [](const NodeSizes& node) { return 2 * node.out; });
  add("MatMulNBits QLinearAdd", [](const NodeSizes& node) { return node.in; });
  add("MatMul FusedMatMul MatMulInteger", product);
  add("QLinearMatMul",
      [](const NodeSizes& node) { return product(node) + node.in + 4 * node.out; });
  // ONNX Runtime keeps the values that guard an integer division, for later ones of their size.
  add("Div Mod",
      [](const NodeSizes& node) { return node.has_integers() ? 28 * node.result_count() : 0; });
  add("Resize", [](const NodeSizes& node) {
    return node.attribute("antialias", 0) != 0 ? usual_bound(node) : node.out;
  });
  add("Conv", convolution);
  add("LinearAttention", [](const NodeSizes& node) { return 2 * usual_bound(node); });
  add("Softmax LogSoftmax", softmax);
  add("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum "
      "ReduceLogSumExp ReduceSumSquare ArgMax ArgMin",
      reduction);
  add("ConvTranspose", transposed_convolution);
  add("ConvInteger", [](const NodeSizes& node) { return unfolded_convolution(node, 1); });
  add("QLinearConv", [](const NodeSizes& node) {
    return 8 * unfolded_convolution(node, 3) / node.axis(3, 1) + 16 * node.out + node.in;
  });
  add("DeformConv", [](const NodeSizes& node) {
    return 16 * node.axis(0, 0) * unfolded_convolution(node, 1) + usual_bound(node);
  });
  add("LSTM GRU RNN DynamicQuantizeLSTM", recurrence);
  add("Einsum", contraction);
  add("Attention QAttention MultiHeadAttention GroupQueryAttention", attention);
  // A tree node and a list for each element.
  add("Unique", [](const NodeSizes& node) { return 200 * node.count(0); });
  add("NonZero", [](const NodeSizes& node) { return 16 * node.rank(0) * node.count(0); });
  return bounds;
}

// The most that is alive at any node of one of `node`'s subgraphs, beside what that is given.
double peak_inside(const Graph& outer, const Sizes& outer_sizes, const Graph::Node& node,
                   const onnx::GraphProto& body) try {
  // Exporters write hundreds of these, and each would take a session to size.
  const auto only_forwards = [](const onnx::NodeProto& inner) {
    return std::ranges::contains(std::array{"Constant", "Identity", "Squeeze"}, inner.op_type());
  };
  if (std::ranges::all_of(body.node(), only_forwards)) return 0;
  const Graph graph(body_as_model(outer, outer_sizes, node, body));
  const Sizes sizes = size_values(graph, {});
  const std::vector<std::uint64_t> alive = Liveness(graph).sum_at_positions([&](ValueId id) {
    return graph[id].origin == Graph::Origin::computed ? sizes.bytes[id] : 0;
  });
  double peak = 0;
  for (const auto& [inner, before] : std::views::zip(graph.nodes(), alive)) {
    peak = std::max(peak, static_cast<double>(before + scratch_bytes(graph, sizes, inner)) +
                              NodeSizes(graph, sizes, inner).out);
  }
  return peak;
} catch (const std::exception&) {
  return 0;  // It does not load by itself, as where it captures a sequence.
}

// A branch's outputs are the node's own. A loop also holds the last round's, and gathers its rows.
double with_subgraphs(const Graph& graph, const Sizes& sizes, const Graph::Node& node) {
  const NodeSizes known(graph, sizes, node);
  double peak = 0;
  for (const onnx::GraphProto* body : subgraphs(*node.proto))
    peak = std::max(peak, peak_inside(graph, sizes, node, *body));
  return is_standard(*node.proto, "If") ? std::max(peak, known.in + known.out)
                                        : peak + known.in + known.out;
}

}  // namespace

std::uint64_t scratch_bytes(const Graph& graph, const Sizes& sizes, const Graph::Node& node) {
  static const auto bounds = known_bounds();
  if (node.reads.empty() || node.outputs.empty() || node.proto->domain() == kernel_domain) return 0;
  const NodeSizes known(graph, sizes, node);
  const auto found = bounds.find(node.proto->op_type());
  double bytes = found != bounds.end() ? found->second(known) : usual_bound(known);
  if (!subgraphs(*node.proto).empty()) bytes = with_subgraphs(graph, sizes, node);
  // An input of 16 bits is widened first, and an output narrowed last.
  for (const ValueId id : node.reads) {
    if (graph[id].origin == Graph::Origin::input && sizes.types[id].element == DataType::fp16)
      bytes += 2 * static_cast<double>(sizes.bytes[id]);
  }
  return static_cast<std::uint64_t>(std::min(bytes, 0x1p50));
}

}  // namespace stagepipe

#include "partitioner/operator_time.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "backend/kernel_nodes.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr double flops_per_nanosecond = 100;
constexpr double weight_bytes_per_nanosecond = 20;  // From main memory.
constexpr double value_bytes_per_nanosecond = 60;   // Mostly from cache, or fused away.
constexpr double nanoseconds_per_node = 500;

class NodeView {
 public:
  NodeView(const Graph& graph, const Sizes& sizes, const Graph::Node& node)
      : graph_(graph), sizes_(sizes), node_(node) {}

  [[nodiscard]] bool is(std::initializer_list<std::string_view> op_types) const {
    return std::ranges::contains(op_types, node_.proto->op_type());
  }

  // Empty if it is omitted or unsized.
  [[nodiscard]] Shape input_shape(int index) const {
    if (index >= node_.proto->input_size() || node_.proto->input(index).empty()) return {};
    return sizes_.types[graph_.id_of(node_.proto->input(index))].fixed_shape().value_or(Shape());
  }

  [[nodiscard]] double input_elements(int index) const {
    return static_cast<double>(element_count(input_shape(index)).value_or(0));
  }

  [[nodiscard]] double input_bytes(int index) const {
    return static_cast<double>(sizes_.bytes[graph_.id_of(node_.proto->input(index))]);
  }

  // Axis -1 is the last. 1 if there is no such axis.
  [[nodiscard]] double input_size(int index, std::int64_t axis) const {
    const Shape shape = input_shape(index);
    if (axis < 0) axis += std::ssize(shape);
    return axis < 0 || axis >= std::ssize(shape)
               ? 1
               : static_cast<double>(std::max<std::int64_t>(shape[axis], 1));
  }

  [[nodiscard]] double output_elements() const {
    const ValueId id = node_.outputs.front();
    const std::size_t bits = std::max<std::size_t>(element_bits(sizes_.types[id].element), 1);
    return static_cast<double>(sizes_.bytes[id]) * 8 / static_cast<double>(bits);
  }

  [[nodiscard]] std::int64_t attribute(std::string_view name) const {
    return integer_attribute(*node_.proto, name);
  }

 private:
  const Graph& graph_;
  const Sizes& sizes_;
  const Graph::Node& node_;
};

// A convolution's kernel also does the addition and the activation that follow it.
bool is_done_by_convolution(const Graph& graph, const Graph::Node& node) {
  const std::string& op_type = node.proto->op_type();
  if (op_type != "Add" && op_type != "Relu" && op_type != "Clip") return false;
  return std::ranges::any_of(node.reads, [&](ValueId id) {
    if (graph[id].origin != Graph::Origin::computed) return false;
    const Graph::Node& producer = graph.nodes()[graph[id].producer];
    return producer.proto->op_type() == "Conv" ||
           (op_type != "Add" && producer.proto->op_type() == "Add" &&
            is_done_by_convolution(graph, producer));
  });
}

// With 8-bit activations, our kernel does this many for the price of one in floats.
constexpr double rounded_speed = 2.5;

double multiply_adds(const onnx::NodeProto& proto, const NodeView& node) {
  if (is_product(proto)) {
    return node.output_elements() * node.input_size(0, -1) * (matrix_form(proto).is_gated ? 2 : 1) /
           (may_round_rows(proto) ? rounded_speed : 1);
  }
  if (node.is({"MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "MatMulIntegerToFloat",
               "DynamicQuantizeMatMul", "Einsum"})) {
    return node.output_elements() * node.input_size(0, -1);
  }
  if (node.is({"Gemm", "QGemm", "FusedGemm", "FusedMatMul"})) {
    return node.output_elements() * node.input_size(0, node.attribute("transA") != 0 ? -2 : -1);
  }
  if (node.is({"Conv", "ConvInteger", "FusedConv", "QLinearConv"})) {
    const int kernel = node.is({"QLinearConv"}) ? 3 : 1;
    return node.output_elements() * node.input_elements(kernel) / node.input_size(kernel, 0);
  }
  if (node.is({"ConvTranspose"})) {
    return node.input_elements(0) * node.input_elements(1) / node.input_size(1, 0);
  }
  const double rows = node.input_elements(0) / node.input_size(0, -1);
  if (node.is({"LSTM", "GRU", "RNN"}))
    return rows * (node.input_elements(1) + node.input_elements(2));
  if (node.is({"Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention"})) {
    const double projections = node.input_shape(1).size() == 2 ? rows * node.input_elements(1) : 0;
    return projections + 2 * node.output_elements() * node.input_size(0, -2);
  }
  // These evaluate a series for each element, which costs as much as this much of a product.
  if (node.is({"Softmax", "LogSoftmax", "Erf", "Gelu", "BiasGelu", "FastGelu", "Tanh", "Sigmoid",
               "Exp", "LayerNormalization", "SkipLayerNormalization"})) {
    return 16 * node.output_elements();
  }
  return 0;
}

// Only the chosen experts are read and computed. Any is taken to be as likely as another.
double experts_nanoseconds(const onnx::NodeProto& proto, const NodeView& node) {
  const bool is_float = node.is({"MoE"});
  const double bits =
      is_float ? 32 : static_cast<double>(integer_attribute(proto, "expert_weight_bits", 4));
  double weights = 0;
  for (int index = 2; index < proto.input_size(); ++index) {
    if (node.input_shape(index).size() == 3) weights += node.input_bytes(index) * 8 / bits;
  }
  const double rows = node.input_size(1, 0);
  const double chance =
      std::min(static_cast<double>(integer_attribute(proto, "k", 1)) / node.input_size(1, 1), 1.0);
  return weights * bits / 8 * (1 - std::pow(1 - chance, rows)) / weight_bytes_per_nanosecond +
         2 * weights * chance * rows / flops_per_nanosecond /
             (may_round_rows(proto) ? rounded_speed : 1);
}

}  // namespace

std::uint64_t estimate_nanoseconds(const Graph& graph, const Sizes& sizes,
                                   const Graph::Node& node) {
  const NodeView view(graph, sizes, node);
  double time = nanoseconds_per_node;
  if (view.is(
          {"Shape", "Size", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"}) ||
      is_done_by_convolution(graph, node)) {
    return static_cast<std::uint64_t>(time);
  }
  for (const ValueId id : node.outputs) {
    time += static_cast<double>(sizes.bytes[id]) / value_bytes_per_nanosecond;
  }
  if (is_paged_attention(*node.proto)) return static_cast<std::uint64_t>(time);
  if (view.is({"MoE", "QMoE", experts_type}))
    return static_cast<std::uint64_t>(time + experts_nanoseconds(*node.proto, view));
  // The others read only as much as they write.
  if (!view.is({"Gather", "GatherND", "GatherElements", "GatherBlockQuantized", "Slice",
                "EmbedLayerNormalization"})) {
    for (const ValueId id : node.reads) {
      time += static_cast<double>(sizes.bytes[id]) /
              (graph[id].is_fixed() ? weight_bytes_per_nanosecond : value_bytes_per_nanosecond);
    }
  }
  time += static_cast<double>(inner_weight_bytes(*node.proto)) / weight_bytes_per_nanosecond;
  time += 2 * multiply_adds(*node.proto, view) / flops_per_nanosecond;
  return static_cast<std::uint64_t>(std::min(time, 1e13));
}

double attention_nanoseconds(const onnx::NodeProto& node) {
  constexpr double efficiency = 0.7;
  const std::int64_t width = integer_attribute(node, "heads") * integer_attribute(node, "size");
  return 4 * static_cast<double>(width) / (efficiency * flops_per_nanosecond);
}

std::uint64_t uncached_nanoseconds(std::uint64_t bytes) {
  return static_cast<std::uint64_t>(static_cast<double>(bytes) * (1 / weight_bytes_per_nanosecond -
                                                                  1 / value_bytes_per_nanosecond));
}

}  // namespace stagepipe

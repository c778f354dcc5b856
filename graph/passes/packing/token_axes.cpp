#include "graph/passes/packing/token_axes.h"

#include <algorithm>
#include <numeric>

#include "base/printable.h"
#include "model/marks.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

using Names = std::initializer_list<std::string_view>;

// An operator that the user has replaced must still be what its name says.
bool is_one_of(const onnx::NodeProto& node, Names standard, Names contrib = {}) {
  const std::string domain = marked_domain(node).value_or(node.domain());
  if (domain == "com.microsoft") return std::ranges::contains(contrib, node.op_type());
  return (domain.empty() || domain == "ai.onnx") && std::ranges::contains(standard, node.op_type());
}

class NodeProof {
 public:
  NodeProof(const Trials& trials, const onnx::NodeProto& node,
            const std::function<bool(const std::string&)>& varies)
      : trials_(trials), node_(node), varies_(varies) {}

  // Each result has a token axis, as has been checked: so that axis is not one that is summed over.
  [[nodiscard]] bool holds() const {
    if (is_by_element(node_)) return lines_up();
    if (is_one_of(node_, {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}))
      return only(0) && elements_before(node_.input(0)) == elements_before(node_.output(0));
    if (is_one_of(node_, {"Transpose", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"}))
      return only(0);
    if (is_one_of(node_, {"MatMul"})) return only(0) || only(1);
    if (is_one_of(node_, {"Gemm"}, {"MatMulNBits", "MatMulBnb4", "FusedMatMul"})) return only(0);
    if (is_one_of(node_, {"Gather"}, {"GatherBlockQuantized"}))
      return only(1) || (is_one_of(node_, {"Gather"}) && only(0) && axis(0) != tokens());
    if (is_one_of(node_, {"Concat"})) return lines_up() && axis(0) != tokens(node_.output(0));
    if (is_one_of(node_, {"Split"})) return only(0) && axis(0) != tokens();
    if (is_one_of(node_, {"TopK", "LpNormalization"})) return only(0) && axis(-1) != tokens();
    if (is_one_of(node_, {"GatherElements", "ScatterElements"}))
      return std::ranges::all_of(node_.input(), varies_) && lines_up() && axis(0) != tokens();
    if (is_one_of(node_, {"Slice"})) return only(0) && !slices_tokens(trials_, node_);
    if (is_one_of(node_, {"Softmax", "LayerNormalization", "SimplifiedLayerNormalization",
                          "RMSNormalization"}))
      return only(0) && axis(default_softmax_axis()) > tokens();
    if (is_one_of(node_, {},
                  {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "GatedRMSNorm",
                   "GatedAdd", "LinearAttentionGate"}))
      return lines_up() && tokens() < rank(node_.input(0)) - 1;
    if (is_one_of(node_, {}, {"MoE", "QMoE"})) return routes_by_token();
    if (is_one_of(node_, {}, {"RotaryEmbedding"})) return turns_by_position(1);
    if (is_one_of(node_, {"RotaryEmbedding"})) return turns_by_position(3);
    return false;
  }

  static bool slices_tokens(const Trials& trials, const onnx::NodeProto& node) {
    if (node.input_size() < 3) return true;  // The old form, with attributes.
    const std::int64_t count = std::ssize(trials.shape(node.input(0)));
    const auto tokens = static_cast<double>(token_axis(trials, node.input(0)).axis);
    if (input_of(node, 3).empty())
      return tokens < static_cast<double>(trials.shape(node.input(1)).at(0));
    return std::ranges::any_of(to_doubles(trials.constant(node.input(3))), [&](double axis) {
      return axis == tokens || axis + static_cast<double>(count) == tokens;
    });
  }

 private:
  [[nodiscard]] std::int64_t rank(const std::string& name) const {
    return std::ssize(trials_.shape(name));
  }
  [[nodiscard]] std::int64_t tokens(const std::string& name) const {
    return token_axis(trials_, name).axis;
  }
  [[nodiscard]] std::int64_t tokens() const { return tokens(node_.input(0)); }

  [[nodiscard]] std::int64_t axis(std::int64_t absent) const {
    const std::int64_t given = integer_attribute(node_, "axis", absent);
    return given < 0 ? given + rank(node_.input(0)) : given;
  }

  [[nodiscard]] std::int64_t default_softmax_axis() const {
    return node_.op_type() == "Softmax" && standard_opset(trials_.graph().model().proto) < 13 ? 1
                                                                                              : -1;
  }

  // Whether just this input varies.
  [[nodiscard]] bool only(int index) const {
    return varies_(input_of(node_, index)) && std::ranges::count_if(node_.input(), varies_) == 1;
  }

  [[nodiscard]] bool lines_up() const {
    const auto from_right = [&](const std::string& name) {
      return std::pair(rank(name) - tokens(name), token_axis(trials_, name).width);
    };
    return std::ranges::all_of(node_.input(), [&](const std::string& name) {
      return !varies_(name) || from_right(name) == from_right(node_.output(0));
    });
  }

  [[nodiscard]] std::int64_t elements_before(const std::string& name) const {
    const Shape shape = trials_.shape(name);
    return std::reduce(shape.begin(), shape.begin() + tokens(name), std::int64_t{1},
                       std::multiplies());
  }

  [[nodiscard]] bool routes_by_token() const {
    return varies_(node_.input(0)) && varies_(input_of(node_, 1)) &&
           std::ranges::count_if(node_.input(), varies_) == 2 &&
           tokens() == rank(node_.input(0)) - 2 && elements_before(node_.input(0)) == 1 &&
           tokens(node_.input(1)) == 0;
  }

  [[nodiscard]] bool turns_by_position(int positions) const {
    return varies_(node_.input(0)) && varies_(input_of(node_, positions)) &&
           std::ranges::count_if(node_.input(), varies_) == 2 &&
           tokens() == rank(node_.input(0)) - 2 && token_axis(trials_, node_.input(0)).width == 1 &&
           trials_.shape(node_.input(positions)) == Shape{1, trials_.steps().front().tokens} &&
           integer_attribute(node_, "is_packed_batching") == 0;
  }

  const Trials& trials_;
  const onnx::NodeProto& node_;
  const std::function<bool(const std::string&)>& varies_;
};

}  // namespace

bool is_by_element(const onnx::NodeProto& node) {
  return is_one_of(node,
                   {"Abs",
                    "Add",
                    "And",
                    "Cast",
                    "Ceil",
                    "Celu",
                    "Clip",
                    "Cos",
                    "Div",
                    "Elu",
                    "Equal",
                    "Erf",
                    "Exp",
                    "Expand",
                    "Floor",
                    "Gelu",
                    "Greater",
                    "GreaterOrEqual",
                    "HardSigmoid",
                    "HardSwish",
                    "Identity",
                    "IsInf",
                    "IsNaN",
                    "LeakyRelu",
                    "Less",
                    "LessOrEqual",
                    "Log",
                    "Max",
                    "Min",
                    "Mish",
                    "Mod",
                    "Mul",
                    "Neg",
                    "Not",
                    "Or",
                    "Pow",
                    "Reciprocal",
                    "Relu",
                    "Round",
                    "Selu",
                    "Sigmoid",
                    "Sign",
                    "Sin",
                    "Softplus",
                    "Softsign",
                    "Sqrt",
                    "Sub",
                    "Sum",
                    "Swish",
                    "Tanh",
                    "Where",
                    "QuantizeLinear",
                    "DequantizeLinear"},
                   {"BiasGelu", "FastGelu", "Gelu", "QuickGelu"});
}

TokenAxis token_axis(const Trials& trials, const std::string& name) {
  const Trials::Step& first = trials.steps().front();
  Shape shape = trials.shape(name, first);
  const auto differing = std::ranges::mismatch(shape, trials.shape(name, trials.steps().at(1))).in1;
  const auto refuse = [&] {
    const onnx::NodeProto* node = trials.producer(name);
    decline("{} does not give one result for each token",
            node != nullptr ? describe_node(*node) : quote(name));
  };
  if (differing == shape.end()) refuse();
  const TokenAxis found{differing - shape.begin(), *differing / first.tokens};
  for (const Trials::Step& step : trials.steps()) {
    shape[found.axis] = found.width * step.tokens;
    if (!step.is_optional() && trials.shape(name, step) != shape) refuse();
  }
  return found;
}

void require_token_by_token(const Trials& trials, const onnx::NodeProto& node,
                            const std::function<bool(const std::string&)>& varies) {
  if (node.op_type().starts_with("DynamicQuantize"))
    decline("{} quantises with one scale for all tokens", describe_node(node));
  if (subgraphs(node).empty()) std::ignore = token_axis(trials, node.output(0));
  if (!NodeProof(trials, node, varies).holds())
    decline("{} is not known to act on each token alone", describe_node(node));
}

bool slices_all_tokens(const Trials& trials, const onnx::NodeProto& node) {
  if (!is_standard(node, "Slice") || node.input_size() < 3 || !trials.is_by_token(node.input(0)) ||
      !NodeProof::slices_tokens(trials, node))
    return false;
  return std::ranges::all_of(trials.steps(), [&](const Trials::Step& step) {
    const auto numbers = [&](int index) {
      const auto found = step.values.find(input_of(node, index));
      return found == step.values.end() ? std::vector<double>() : to_doubles(found->second);
    };
    const std::vector<double> ends = numbers(2);
    const auto tokens = static_cast<double>(step.tokens);
    return numbers(1) == std::vector{0.0} && ends.size() == 1 &&
           (ends[0] == tokens || ends[0] >= 0x1p31 - 1) &&
           (input_of(node, 4).empty() || numbers(4) == std::vector{1.0}) &&
           trials.shape(node.input(0), step) == trials.shape(node.output(0), step);
  });
}

}  // namespace stagepipe

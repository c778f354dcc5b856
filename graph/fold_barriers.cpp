#include "graph/fold_barriers.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "model/graph_edits.h"
#include "model/value_type.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

// From this input on, the values of a node's inputs decide the shape of its output.
int first_shaping_input(const onnx::NodeProto& node) {
  constexpr std::array after_data{"Reshape",    "Expand",       "Tile",   "Slice",   "Resize",
                                  "Upsample",   "Pad",          "Split",  "Squeeze", "Unsqueeze",
                                  "TopK",       "OneHot",       "Col2Im", "STFT",    "DFT",
                                  "AffineGrid", "CenterCropPad"};
  const std::string& op = node.op_type();
  if (op == "ConstantOfShape" || op == "Range" || op == "If" || op == "Loop") return 0;
  return op.starts_with("Reduce") || std::ranges::contains(after_data, op) ? 1 : node.input_size();
}

std::unordered_set<std::string> values_that_shapes_need(const onnx::GraphProto& graph) {
  std::unordered_set<std::string> needed;
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse) {
    if (node.op_type() == "Shape" || node.op_type() == "Size") continue;
    const bool all = std::ranges::any_of(
        node.output(), [&](const std::string& name) { return needed.contains(name); });
    for (int i = all ? 0 : first_shaping_input(node); i < node.input_size(); ++i)
      needed.insert(node.input(i));
  }
  return needed;
}

}  // namespace

void add_fold_barriers(onnx::ModelProto& model) {
  if (standard_opset(model) < 9) return;
  onnx::GraphProto& graph = *model.mutable_graph();
  const std::unordered_set<std::string> needed = values_that_shapes_need(graph);
  std::unordered_map<std::string, const onnx::TensorProto*> weights;
  for (const onnx::TensorProto& weight : graph.initializer()) weights[weight.name()] = &weight;

  for (int index = 0, count = graph.node_size(); index < count; ++index) {
    onnx::NodeProto& node = *graph.mutable_node(index);
    if (node.output_size() != 1 || node.input().empty() || needed.contains(node.output(0)))
      continue;
    const auto new_input = [&](const ValueType& type) {
      onnx::ValueInfoProto& input = *graph.add_input();
      input.set_name(node.output(0) + "/barrier");
      *input.mutable_type() = to_onnx(type);
      return input.name();
    };
    if (is_standard(node, "ConstantOfShape")) {
      const DataType type =
          node.attribute().empty() ? DataType::fp32 : type_of(node.attribute(0).t()).element;
      if (!is_number(type) || type == DataType::bf16) continue;  // Expand has no kernel for these.
      node = make_node("Expand", {new_input(fixed_type(type, {})), node.input(0)}, node.output(0));
    } else if (is_standard(node, "Range")) {
      const std::string range = node.output(0) + "/range";
      onnx::NodeProto barrier = make_node(
          "Where", {new_input(fixed_type(DataType::boolean, {})), range, range}, node.output(0));
      node.set_name(range);
      node.set_output(0, range);
      *graph.add_node() = std::move(barrier);
    } else if ((is_standard(node, "Expand") || is_standard(node, "Tile")) &&
               weights.contains(node.input(0))) {
      node.set_input(0, new_input(type_of(*weights[node.input(0)])));
    }
  }
}

}  // namespace stagepipe

#include "graph/body.h"

#include "model/walk.h"

namespace stagepipe {
namespace {

// A Scan's last inputs come a slice at a time.
ValueType type_in_body(ValueType type, const onnx::NodeProto& node, int input) {
  const std::int64_t scanned =
      input - node.input_size() + integer_attribute(node, "num_scan_inputs");
  if (scanned < 0 || !type.dimensions) return type;
  const onnx::AttributeProto* axes = find_attribute(node, "scan_input_axes");
  std::int64_t axis =
      axes != nullptr && scanned < axes->ints_size() ? axes->ints(static_cast<int>(scanned)) : 0;
  if (axis < 0) axis += std::ssize(*type.dimensions);
  if (axis >= 0 && axis < std::ssize(*type.dimensions))
    type.dimensions->erase(type.dimensions->begin() + axis);
  return type;
}

}  // namespace

Model body_as_model(const Graph& graph, const Sizes& sizes, const Graph::Node& node,
                    const onnx::GraphProto& body) {
  const Model& outer = graph.model();
  Model model{.path = outer.path,
              .operators = outer.operators,
              .folder = outer.folder,
              .files = outer.files};
  model.proto.set_ir_version(std::max<std::int64_t>(outer.proto.ir_version(), 4));
  *model.proto.mutable_opset_import() = outer.proto.opset_import();
  onnx::GraphProto& inner = *model.proto.mutable_graph() = body;
  for (int input = 0; input < inner.input_size(); ++input) {
    const std::string given = input_of(*node.proto, input);
    if (given.empty()) continue;
    const ValueType type = type_in_body(sizes.types[graph.id_of(given)], *node.proto, input);
    if (type.fixed_shape()) *inner.mutable_input(input)->mutable_type() = to_onnx(type);
  }
  const std::unordered_set<std::string> own = names_made(body);
  for (const ValueId id : node.reads) {
    if (own.contains(graph[id].name)) continue;
    if (graph[id].dense != nullptr) {
      *inner.add_initializer() = *graph[id].dense;
    } else {
      onnx::ValueInfoProto& input = *inner.add_input();
      input.set_name(graph[id].name);
      *input.mutable_type() = to_onnx(sizes.types[id]);
    }
  }
  return model;
}

}  // namespace stagepipe

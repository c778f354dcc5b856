#include "graph/passes/packing/text_positions.h"

#include <algorithm>

#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {

std::optional<Model> with_text_positions(const Graph& graph, const Decoder& decoder) {
  const std::string& positions = decoder.config.positions;
  const auto has_three = [&](const onnx::ValueInfoProto& input) {
    return input.name() == positions && input.type().tensor_type().shape().dim_size() == 3;
  };
  if (std::ranges::none_of(graph.model().proto.graph().input(), has_three)) return std::nullopt;
  Model model = graph.model();
  onnx::GraphProto& edited = *model.proto.mutable_graph();
  std::ranges::find_if(*edited.mutable_input(), has_three)
      ->mutable_type()
      ->mutable_tensor_type()
      ->mutable_shape()
      ->mutable_dim()
      ->DeleteSubrange(0, 1);
  for (onnx::NodeProto& node : *edited.mutable_node()) {
    if (!std::ranges::contains(names_read(node), positions)) continue;
    if (!is_contrib(node, "MRotaryEmbedding") || float_attribute(node, "scale", 1) != 1)
      return std::nullopt;
    node.set_op_type("RotaryEmbedding");
    remove_attribute(node, "mrope_section");
    remove_attribute(node, "mrope_layout");
  }
  return model;
}

}  // namespace stagepipe

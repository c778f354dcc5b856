#include "graph/cut/residuals.h"

#include <algorithm>

#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {

bool is_residual_term(const Graph& graph, ValueId id, std::span<const Graph::Node> nodes) {
  const auto is_convolved = [&](ValueId value) {
    if (graph[value].origin != Graph::Origin::computed) return false;
    const onnx::NodeProto& producer = *graph.nodes()[graph[value].producer].proto;
    return is_standard(producer, "Conv") || is_standard(producer, "BatchNormalization");
  };
  const auto adds_it = [&](const Graph::Node& node) {
    return is_standard(*node.proto, "Add") && std::ranges::contains(node.reads, id) &&
           std::ranges::any_of(node.reads, is_convolved);
  };
  const auto convolves_it = [&](const Graph::Node& node) {
    return is_standard(*node.proto, "Conv") && node.reads.front() == id;
  };
  // Any other value might have an empty axis, which pooling refuses.
  return nodes.size() > 1 && std::ranges::any_of(nodes, adds_it) &&
         (is_convolved(id) || std::ranges::any_of(graph.nodes(), convolves_it));
}

// Unlike MaxPool, it keeps NaN and infinities.
onnx::NodeProto make_blocked_copy(const std::string& from, const std::string& to) {
  onnx::NodeProto node = make_node("AveragePool", {from}, to);
  node.set_name(from);
  onnx::AttributeProto& kernel = *node.add_attribute();
  kernel.set_name("kernel_shape");
  kernel.set_type(onnx::AttributeProto::INTS);
  kernel.add_ints(1);
  kernel.add_ints(1);
  return node;
}

}  // namespace stagepipe

#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include <onnx/onnx_pb.h>

#include "tensor/value.h"

// Ways through ONNX's nested messages. Protobuf bounds their depth, and so the recursion here.
namespace stagepipe {

// Whether `node` is `op_type` of ONNX's own domain.
[[nodiscard]] bool is_standard(const onnx::NodeProto& node, std::string_view op_type);

// The version of ONNX's own operators that the model imports; 0 if none.
[[nodiscard]] std::int64_t standard_opset(const onnx::ModelProto& model);

// Whether `node` is `op_type` of ONNX Runtime's own domain.
[[nodiscard]] bool is_contrib(const onnx::NodeProto& node, std::string_view op_type);

// These give null, or `absent`, if the node does not have it.
[[nodiscard]] const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node,
                                                         std::string_view name);
[[nodiscard]] std::int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name,
                                             std::int64_t absent = 0);
[[nodiscard]] float float_attribute(const onnx::NodeProto& node, std::string_view name,
                                    float absent = 0);

// Empty if it is omitted.
[[nodiscard]] std::string input_of(const onnx::NodeProto& node, int index);
[[nodiscard]] std::string output_of(const onnx::NodeProto& node, int index);

// "node 'name' (Type)".
[[nodiscard]] std::string describe_node(const onnx::NodeProto& node);

// The graphs in a node's attributes, but not those nested further.
[[nodiscard]] std::vector<const onnx::GraphProto*> subgraphs(const onnx::NodeProto& node);
[[nodiscard]] std::vector<onnx::GraphProto*> subgraphs(onnx::NodeProto& node);

// Visits `graph`, then every graph inside it.
template <class Graph, class Visitor>
void for_each_graph(Graph& graph, const Visitor& visit) {
  visit(graph);
  for (int i = 0; i < graph.node_size(); ++i) {
    if constexpr (std::is_const_v<Graph>) {
      for (const auto* inner : subgraphs(graph.node(i))) for_each_graph(*inner, visit);
    } else {
      for (auto* inner : subgraphs(*graph.mutable_node(i))) for_each_graph(*inner, visit);
    }
  }
}

// Every tensor in the model: initializers and attributes, in subgraphs and functions too.
[[nodiscard]] std::vector<onnx::TensorProto*> all_tensors(onnx::ModelProto& model);

// Dense and sparse initializers.
[[nodiscard]] std::vector<std::string_view> weight_names(const onnx::GraphProto& graph);

// The values that a graph itself defines.
[[nodiscard]] std::unordered_set<std::string> names_made(const onnx::GraphProto& graph);

// What a node reads: its inputs, then the outer values that its subgraphs capture at any depth.
// Each name comes once, and the empty name of an omitted input not at all.
[[nodiscard]] std::vector<std::string_view> names_read(const onnx::NodeProto& node);

// Its size in memory, wherever its data is. Throws `invalid` for an impossible shape.
[[nodiscard]] std::uint64_t weight_bytes(const onnx::TensorProto& tensor);

// The weights in a node's attributes and subgraphs.
[[nodiscard]] std::uint64_t inner_weight_bytes(const onnx::NodeProto& node);

}  // namespace stagepipe

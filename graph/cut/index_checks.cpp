#include "graph/cut/index_checks.h"

#include <optional>
#include <set>
#include <unordered_map>

#include "backend/device/device_nodes.h"
#include "backend/kernel_nodes.h"
#include "model/marks.h"
#include "model/node_writer.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

struct Indexing {
  std::string data;
  std::string indices;
  std::int64_t axis = 0;
  bool is_tuple = false;
  bool from_end = true;

  auto operator<=>(const Indexing&) const = default;
};

std::optional<Indexing> indexing_of(const onnx::NodeProto& node) {
  const auto along = [&](const char* axis, bool is_tuple = false) {
    return Indexing{input_of(node, 0), input_of(node, 1), integer_attribute(node, axis), is_tuple};
  };
  for (const char* type : {"Gather", "GatherElements", "Scatter", "ScatterElements"}) {
    if (is_standard(node, type)) return along("axis");
  }
  if (is_standard(node, "GatherND") || is_standard(node, "ScatterND"))
    return along("batch_dims", true);
  if (is_contrib(node, "GatherBlockQuantized")) return along("gather_axis");
  if (is_contrib(node, "RotaryEmbedding"))
    return Indexing{.data = input_of(node, 2), .indices = input_of(node, 1), .from_end = false};
  if (is_standard(node, "RotaryEmbedding") && !input_of(node, 3).empty())
    return Indexing{.data = input_of(node, 1), .indices = input_of(node, 3), .from_end = false};
  return std::nullopt;
}

void check_indices_in(onnx::GraphProto& graph, const std::string& prefix) {
  std::unordered_map<std::string, Shape> weights;
  for (const onnx::TensorProto& weight : graph.initializer())
    weights[weight.name()].assign(weight.dims().begin(), weight.dims().end());
  for (const onnx::ValueInfoProto& input : graph.input()) weights.erase(input.name());
  std::set<std::string> shapes;  // These stay on the CPU, and so does what gathers from them.
  std::set<Indexing> checked;
  NodeList nodes;
  NodeWriter writer(graph, nodes, prefix);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_standard(node, "Shape")) shapes.insert(node.output(0));
    const std::optional<Indexing> indexing = indexing_of(node);
    if (!indexing || shapes.contains(indexing->data) || !checked.insert(*indexing).second) {
      nodes.Add(std::move(node));
      continue;
    }
    const auto weight = weights.find(indexing->data);
    writer.add(index_check_type, {indexing->indices, weight != weights.end()
                                                         ? writer.list(weight->second)
                                                         : writer.add("Shape", {indexing->data})});
    onnx::NodeProto& check = writer.last();
    check.set_domain(kernel_domain);
    check.set_name(name_of_index_check(node));
    set_attribute(check, "axis", indexing->axis);
    set_attribute(check, "is_tuple", indexing->is_tuple ? 1 : 0);
    set_attribute(check, "from_end", indexing->from_end ? 1 : 0);
    // A division must wait for its guard, whose Gather does nothing but fail or give zero.
    if (node.output(0).contains(guard_infix))
      check.set_output(0, node.output(0));
    else
      nodes.Add(std::move(node));
  }
  graph.mutable_node()->Swap(&nodes);
}

}  // namespace

void add_index_checks(onnx::ModelProto& model) {
  import_domain(model, kernel_domain);
  int count = 0;
  for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
    check_indices_in(graph, fmt::format("index check {}/", count++));
  });
}

}  // namespace stagepipe

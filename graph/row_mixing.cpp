#include "graph/row_mixing.h"

#include "base/error.h"
#include "base/printable.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

bool has_rows(const ValueType& type) {
  return type.is_tensor() && element_bits(type.element) % 8 == 0 &&
         (!type.dimensions || !type.dimensions->empty());
}

std::optional<std::string> check_inputs(const Graph& graph, const InputShapes& one_row) {
  if (graph.inputs().empty()) return "the model has no input";
  for (const ValueId id : graph.inputs()) {
    const ValueType type = from_onnx(graph[id].declared->type());
    if (!one_row.contains(graph[id].name) || !has_rows(type) ||
        (type.dimensions && type.dimensions->front().size >= 0)) {
      return fmt::format("input {} is {} {}, with no open first axis", quote(graph[id].name),
                         datatype_of(type), type.format_dimensions());
    }
  }
  return std::nullopt;
}

}  // namespace

InputShapes with_rows(InputShapes shapes, std::int64_t rows) {
  for (auto& [name, shape] : shapes) {
    if (!shape.empty()) shape.front() = rows;
  }
  return shapes;
}

const onnx::NodeProto* find_dynamic_quantisation(const Graph& graph) {
  const onnx::NodeProto* found = nullptr;
  for_each_graph(graph.model().proto.graph(), [&](const onnx::GraphProto& each) {
    for (const onnx::NodeProto& node : each.node()) {
      if (found == nullptr && node.op_type().starts_with("DynamicQuantize")) found = &node;
    }
  });
  return found;
}

// One whose result comes from the rows' contents, but is no larger for more rows.
const onnx::NodeProto* find_reduction(const Graph& graph, const Sizes& fewer, const Sizes& more) {
  if (const onnx::NodeProto* node = find_dynamic_quantisation(graph)) return node;
  PerValue<std::uint8_t> from_rows(graph);
  for (const ValueId id : graph.inputs()) from_rows[id] = 1;
  for (const Graph::Node& node : graph.nodes()) {
    if (is_standard(*node.proto, "Shape") || is_standard(*node.proto, "Size") ||
        std::ranges::none_of(node.reads, [&](ValueId id) { return from_rows[id] != 0; }))
      continue;
    for (const ValueId id : node.outputs) {
      from_rows[id] = 1;
      const std::optional<Shape> shape = fewer.types[id].fixed_shape();
      if (shape && element_count(*shape) != 0 && shape == more.types[id].fixed_shape())
        return node.proto;
    }
  }
  return nullptr;
}

std::optional<std::string> find_row_mixing(const Graph& graph, const InputShapes& one_row) {
  if (std::optional<std::string> fault = check_inputs(graph, one_row)) return fault;
  if (const onnx::NodeProto* node = find_dynamic_quantisation(graph)) {
    return describe_node(*node) + " quantises dynamically, with one scale for all rows";
  }
  const Sizes two = size_values(graph, with_rows(one_row, 2));
  const Sizes three = size_values(graph, with_rows(one_row, 3));
  for (const Sizes* sizes : {&two, &three}) {
    if (!sizes->shapes_refused.empty())
      return "the model does not take several rows: " + sizes->shapes_refused;
  }
  for (const auto& [name, id] : graph.outputs()) {
    const auto may_have = [](const ValueType& type, std::int64_t rows) {
      return has_rows(type) && (!type.dimensions || type.dimensions->front().size < 0 ||
                                type.dimensions->front().size == rows);
    };
    if (may_have(two.types[id], 2) && may_have(three.types[id], 3)) continue;
    return fmt::format("the first axis of output {} is not the batch: for 3 rows it is {} {}",
                       quote(name), datatype_of(three.types[id]),
                       three.types[id].format_dimensions());
  }
  if (const onnx::NodeProto* node = find_reduction(graph, two, three))
    return describe_node(*node) + " makes one result for all rows";
  return std::nullopt;
}

}  // namespace stagepipe

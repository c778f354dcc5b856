#include "graph/segments.h"

#include "graph/arithmetic.h"
#include "graph/liveness.h"

namespace stagepipe {
namespace {

// Values that must stay between the nodes that make and read them.
PerValue<std::uint64_t> find_tied_values(const Graph& graph, const Sizes& sizes,
                                         bool needs_axis_counts) {
  PerValue<std::uint64_t> tied(graph);
  for (const Graph::Node& node : graph.nodes()) {
    for (const ValueId id : node.reads) {
      if (graph[id].origin != Graph::Origin::computed) continue;
      const ValueType& type = sizes.types[id];
      if (!type.is_tensor() || (needs_axis_counts && !type.dimensions)) tied[id] = 1;
    }
  }
  return tied;
}

}  // namespace

std::vector<bool> possible_bounds(const Graph& graph, const Sizes& sizes, bool needs_axis_counts) {
  const PerValue<std::uint64_t> tied = find_tied_values(graph, sizes, needs_axis_counts);
  const std::vector<bool> changes = changes_rounding(graph, sizes);
  std::vector<bool> possible;
  for (const std::uint64_t count :
       Liveness(graph).sum_at_positions([&](ValueId id) { return tied[id]; })) {
    possible.push_back(count == 0 && !changes[possible.size()]);
  }
  possible.back() = true;
  return possible;
}

SegmentBounds one_node_per_segment(const Graph& graph, const Sizes& sizes) {
  const std::vector<bool> possible = possible_bounds(graph, sizes);
  SegmentBounds bounds;
  for (Position position = 0; position < possible.size(); ++position) {
    if (possible[position]) bounds.push_back(position);
  }
  return bounds;
}

std::optional<MemoryEstimate> estimate_value_bytes(const Graph& graph, const Sizes& sizes) {
  const Liveness liveness(graph);
  MemoryEstimate estimate;
  PerValue<std::uint64_t> bytes(graph);
  bool sized_any = false;
  for (std::uint32_t index = 0; index < graph.values().size(); ++index) {
    const ValueId id{index};
    const ValueType& type = sizes.types[id];
    const std::optional<std::size_t> count = type.fixed_shape().and_then(element_count);
    if (graph[id].is_fixed()) continue;
    if (!count || element_bits(type.element) == 0) {
      estimate.unsized_values.push_back(graph[id].name);
      continue;
    }
    sized_any = true;
    const bool is_output = liveness.is_live(id, graph.nodes().size());  // Never widened.
    bytes[id] = is_output ? tensor_bytes(type.element, *count) : sizes.bytes[id];
  }
  if (!sized_any) return std::nullopt;

  const std::vector<std::uint64_t> live =
      liveness.sum_at_positions([&](ValueId id) { return bytes[id]; });
  estimate.bytes = live.front();
  const SegmentBounds bounds = one_node_per_segment(graph, sizes);
  for (const auto [begin, end] : bounds | std::views::pairwise) {
    std::uint64_t held = live[begin];
    for (const Graph::Node& node : std::span(graph.nodes()).subspan(begin, end - begin)) {
      for (const ValueId id : node.outputs) held += liveness.is_live(id, end) ? bytes[id] : 0;
    }
    estimate.bytes = std::max(estimate.bytes, held);
  }
  return estimate;
}

}  // namespace stagepipe

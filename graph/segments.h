#pragma once

#include <vector>

#include "graph/graph.h"
#include "graph/sizes.h"
#include "stagepipe/model_facts.h"

namespace stagepipe {

// The positions that bound a stage's segments: where it starts, then where each segment ends.
// A stage with no segments only relays.
using SegmentBounds = std::vector<Position>;

// For each position, whether a segment may end there. It may not where a value that is not a tensor
// is live, nor where that would change how a value is rounded.
[[nodiscard]] std::vector<bool> possible_bounds(const Graph& graph, const Sizes& sizes,
                                                bool needs_axis_counts = false);

[[nodiscard]] SegmentBounds one_node_per_segment(const Graph& graph, const Sizes& sizes);

// What a ValueMap holds at most with those segments. Nothing if no value could be sized.
[[nodiscard]] std::optional<MemoryEstimate> estimate_value_bytes(const Graph& graph,
                                                                 const Sizes& sizes);

}  // namespace stagepipe

#pragma once

#include <set>
#include <span>
#include <vector>

#include "graph/liveness.h"
#include "graph/sizes.h"

namespace stagepipe {

[[nodiscard]] std::set<ValueId> values_read(std::span<const Graph::Node> nodes);

// The start of a model for the nodes from `begin` to `end`: the whole one's opsets, and the weights
// and constants that those nodes need. It has no other nodes yet, nor inputs or outputs.
[[nodiscard]] onnx::ModelProto start_model(const Graph& graph, Position begin, Position end);

// The types of the computed values that are live at `positions`. They have the model's own open
// dimensions, so that a stage takes any size that the model takes, and ONNX Runtime finds the
// fusions that it would find in the whole.
[[nodiscard]] ValueTypes probe_live_values(const Graph& graph, const Liveness& liveness,
                                           const std::vector<Position>& positions);

// The stages between `cuts`, as a bundle holds them. Their external data is still the model's.
[[nodiscard]] std::vector<onnx::ModelProto> standalone_stages(const Graph& graph,
                                                              const Sizes& sizes,
                                                              const std::vector<Position>& cuts);

}  // namespace stagepipe

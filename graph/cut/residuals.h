#pragma once

#include <span>

#include "graph/graph.h"

namespace stagepipe {

// ONNX Runtime keeps a convolution's values in blocks of channels, and an addition too if both of
// its terms are. A term that comes over a cut is not, so that addition, and each residual one after
// it, would be done in the plain layout, with a reordering before and after.

// Whether `id` is such a term for one of `nodes`.
[[nodiscard]] bool is_residual_term(const Graph& graph, ValueId id,
                                    std::span<const Graph::Node> nodes);

// Copies a four-dimensional fp32 value, in a way that ONNX Runtime does in blocks of channels.
[[nodiscard]] onnx::NodeProto make_blocked_copy(const std::string& from, const std::string& to);

}  // namespace stagepipe

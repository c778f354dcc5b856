#pragma once

#include <cstdint>

#include "graph/sizes.h"

namespace stagepipe {

// How long one thread of a present-day server core takes for the node, from its arithmetic and the
// bytes that it moves. Cuts depend on the ratios between nodes, which carry over to other CPUs.
[[nodiscard]] std::uint64_t estimate_nanoseconds(const Graph& graph, const Sizes& sizes,
                                                 const Graph::Node& node);

// What each earlier token adds to a PagedAttention, for each token.
[[nodiscard]] double attention_nanoseconds(const onnx::NodeProto& node);

// What it adds if a value of this size has left the CPU's cache.
[[nodiscard]] std::uint64_t uncached_nanoseconds(std::uint64_t bytes);

}  // namespace stagepipe

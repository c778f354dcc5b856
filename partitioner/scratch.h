#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "graph/sizes.h"

namespace stagepipe {

// A bound on what a node's kernel allocates beside its inputs and outputs. An operator gets a
// generous one unless it is known to need less.
[[nodiscard]] std::uint64_t scratch_bytes(const Graph& graph, const Sizes& sizes,
                                          const Graph::Node& node);

}  // namespace stagepipe

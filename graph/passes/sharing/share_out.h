#pragma once

#include <vector>

#include "graph/graph.h"

namespace stagepipe {

// A packed decoder as each member of a tensor group runs it, with its share of the heads, the inner
// columns and the vocabulary. All have the same nodes in the same order, and the first has the
// largest share. What is not of a known form stays whole on each. Throws `invalid` if that goes for
// an attention.
[[nodiscard]] std::vector<Model> share_out(const Graph& graph, std::uint32_t members);

}  // namespace stagepipe

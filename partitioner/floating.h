#pragma once

#include "partitioner/rings.h"

namespace stagepipe {

// Has the two ranks at each cut load the same segments on either side of it, as far as their
// budgets allow, and raises their estimates to match.
void let_cuts_float(const Costs& costs, const std::vector<Ring>& rings, Partition& partition);

}  // namespace stagepipe

#pragma once

#include "graph/passes/sharing/member_writer.h"

namespace stagepipe {

// Shares out a product's rows, and all that makes its input, back to the products before it: an
// attention by heads, and otherwise by columns. Throws Unshareable unless each node on the way
// keeps those apart, and no other reads what it makes. `readers` counts each value's.
void share_region(const Graph& graph, const PerValue<int>& readers, Position last,
                  MemberWriter& writer);

}  // namespace stagepipe

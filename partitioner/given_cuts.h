#pragma once

#include <string>
#include <vector>

#include "partitioner/cuts.h"
#include "proto/plan.pb.h"

// Cuts that the user gives. Each function throws `invalid` for one that cannot be made.
namespace stagepipe {

// Forbids every other cut.
void allow_only_cuts_after(const std::vector<std::string>& names, const Graph& graph,
                           const std::vector<Resources>& ranks, Costs& costs);

// Ranks beyond the plan's own relay.
[[nodiscard]] Cuts cuts_of_saved_plan(const proto::Plan& plan, const Graph& graph,
                                      const Costs& costs, const std::vector<Resources>& ranks);

}  // namespace stagepipe

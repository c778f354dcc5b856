#pragma once

#include <vector>

#include "partitioner/cuts.h"

namespace stagepipe {

// Every rank with a budget works, as far as the model has places to cut; past that, those with
// the smallest budgets relay.
[[nodiscard]] std::vector<Role> all_working(const Costs& costs,
                                            const std::vector<Resources>& ranks);

// Every rank with a budget may work or relay.
[[nodiscard]] std::vector<Role> any_working(const std::vector<Resources>& ranks);

}  // namespace stagepipe

#pragma once

#include <vector>

#include "base/error.h"
#include "partitioner/cuts.h"

namespace stagepipe {

// The `does_not_fit` error for a model that no cuts fit on `ranks`. It says what would fit.
[[nodiscard]] Error fit_error(const Graph& graph, const Sizes& sizes, const Costs& costs,
                              const std::vector<Resources>& ranks, const std::vector<Role>& roles,
                              std::size_t replicas);

}  // namespace stagepipe

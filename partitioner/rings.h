#pragma once

#include <vector>

#include "partitioner/cuts.h"
#include "partitioner/partition.h"

namespace stagepipe {

// One whole copy of the model, on neighbouring ranks.
struct Ring {
  std::size_t first_rank = 0;
  std::vector<Resources> ranks;
  Cuts cuts;
};

// In rank order. A rank that is in none is idle. Throws as `partition` does.
[[nodiscard]] std::vector<Ring> choose_rings(const Graph& graph, const Sizes& sizes,
                                             const Costs& costs,
                                             const std::vector<Resources>& ranks,
                                             const CutChoices& choices);

[[nodiscard]] double requests_per_second(const Costs& costs, const Ring& ring);

}  // namespace stagepipe

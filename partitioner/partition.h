#pragma once

#include <string>
#include <vector>

#include "partitioner/cuts.h"
#include "proto/plan.pb.h"
#include "runtime/graph/extract.h"

namespace stagepipe {

struct CutChoices {
  Balance balance = Balance::time;
  std::vector<std::string> cut_after;  // Node names. If there are any, these are the cuts.
};

struct Partition {
  proto::Plan plan;
  std::vector<StepBounds> stages;  // One for each rank.
  std::vector<std::string> warnings;
};

// Throws `does_not_fit`, or `invalid` for a cut that cannot be made.
[[nodiscard]] Partition partition(const Graph& graph, const Sizes& sizes,
                                  const std::vector<Resources>& ranks, const CutChoices& choices);

}  // namespace stagepipe

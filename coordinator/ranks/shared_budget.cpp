#include "coordinator/ranks/shared_budget.h"

#include <algorithm>
#include <limits>

#include "base/process_memory.h"
#include "partitioner/estimate.h"

namespace stagepipe {

SharedBudget::SharedBudget(const SizedModel& model, std::size_t window) {
  const std::uint64_t peak = peak_resident_bytes() + 16_MiB;  // Extracting stages is still to come.
  planning_bytes_ = server_bytes + peak - std::min(peak, base_process_bytes);
  std::uint64_t request_bytes = 0;
  for (const ValueId id : model.graph.inputs()) {
    if (!std::ranges::contains(model.state.pairs, id, &StatePair::input))
      request_bytes += model.sizes.bytes[id];
  }
  // A full window, and one more request that is still JSON, at about 8 times its tensors' size.
  short_queue_bytes_ = std::max(4_MiB, (window + 8) * request_bytes);
}

std::uint64_t SharedBudget::queue_bytes(const proto::Plan::Stage& rank_zero) const {
  if (rank_zero.budget_bytes() == 0) return std::numeric_limits<std::uint64_t>::max();
  return short_queue_bytes_ + (rank_zero.budget_bytes() - rank_zero.estimated_bytes()) / 2;
}

}  // namespace stagepipe

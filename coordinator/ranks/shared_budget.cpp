#include "coordinator/ranks/shared_budget.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/process_memory.h"
#include "partitioner/estimate.h"
#include "partitioner/resources.h"

namespace stagepipe {
namespace {

// A rank without a stage may be over its budget.
std::uint64_t spare_bytes(const proto::Plan::Stage& stage) {
  return stage.budget_bytes() - std::min(stage.budget_bytes(), stage.estimated_bytes());
}

}  // namespace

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
  return short_queue_bytes_ + spare_bytes(rank_zero) / 2;
}

std::uint64_t take_queue_from_budgets(proto::Plan& plan, const std::vector<proto::Host>& hosts,
                                      std::uint64_t wanted_bytes) {
  std::vector<proto::Plan::Stage*> here;
  double sure = 0;
  double spare = 1;
  for (proto::Plan::Stage& stage : *plan.mutable_stages()) {
    if (hosts[stage.rank()].name() != hosts.front().name() || stage.budget_bytes() == 0) continue;
    here.push_back(&stage);
    sure += static_cast<double>(stage.budget_bytes()) * queue_share / budgets_share;
    spare += static_cast<double>(spare_bytes(stage));
  }
  if (here.empty()) return wanted_bytes;
  const double taken = std::clamp(static_cast<double>(wanted_bytes) - sure, 0.0, spare / 2);
  for (proto::Plan::Stage* stage : here) {
    stage->set_budget_bytes(
        stage->budget_bytes() -
        static_cast<std::uint64_t>(taken * static_cast<double>(spare_bytes(*stage)) / spare));
  }
  return std::min(wanted_bytes, static_cast<std::uint64_t>(std::ceil(sure + taken)));
}

}  // namespace stagepipe

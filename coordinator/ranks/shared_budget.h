#pragma once

#include <vector>

#include "partitioner/planning/planning.h"
#include "proto/control.pb.h"

namespace stagepipe {

// How a coordinator inside rank 0's process comes by memory: rank 0's estimate covers what planning
// took and a short queue, and the queue may then grow into half of what the budget has to spare.
class SharedBudget {
 public:
  SharedBudget(const SizedModel& model, std::size_t window);

  [[nodiscard]] std::uint64_t reserved_bytes() const {
    return planning_bytes_ + short_queue_bytes_;
  }
  [[nodiscard]] std::uint64_t queue_bytes(const proto::Plan::Stage& rank_zero) const;

  // For connections and replies being written, which belong to no pool.
  static constexpr std::uint64_t server_bytes = 4_MiB;

 private:
  std::uint64_t planning_bytes_ = 0;
  std::uint64_t short_queue_bytes_ = 0;
};

// For a coordinator in a process of its own, beside ranks whose budgets are their shares of its
// host: the queue's limit. Beyond `queue_share`, it comes out of what those budgets have to spare,
// and takes half of that at most.
[[nodiscard]] std::uint64_t take_queue_from_budgets(proto::Plan& plan,
                                                    const std::vector<proto::Host>& hosts,
                                                    std::uint64_t wanted_bytes);

}  // namespace stagepipe

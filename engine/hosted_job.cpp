#include "engine/hosted_job.h"

#include "link/memory_link.h"
#include "worker/rank.h"

namespace stagepipe {

HostedJob::HostedJob(std::unique_ptr<MpiWorld> world) : world_(std::move(world)) {
  Uplink ranks_end;
  std::tie(uplink_.control, ranks_end.control) = make_memory_link();
  std::tie(uplink_.frames, ranks_end.frames) = make_memory_link();
  rank_zero_ = std::jthread(run_rank, world_.get(), std::move(ranks_end));
}

Uplink HostedJob::connect(const std::stop_token& /*stop*/) { return std::move(uplink_); }

void HostedJob::end(Ending ending) {
  if (world_ && ending == Ending::forced) world_->abandon();
  uplink_ = {};
  rank_zero_ = {};
  world_.reset();
}

}  // namespace stagepipe

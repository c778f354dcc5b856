#include "coordinator/pipeline/scheduler.h"

#include <algorithm>
#include <utility>

namespace stagepipe {

std::vector<Scheduler::Action> Scheduler::handle(const Event& event) {
  std::vector<Action> actions;
  std::visit([&](const auto& happened) { on(happened, actions); }, event);
  if (!to_run_alone_.empty() && in_ring_.empty()) {
    running_alone_ = true;
    dispatch_from(to_run_alone_, actions);
  }
  while (!running_alone_ && to_run_alone_.empty() && !waiting_.empty() &&
         in_ring_.size() < limits_.window) {
    dispatch_from(waiting_, actions);
  }
  return actions;
}

void Scheduler::on(const Submitted& event, std::vector<Action>& actions) {
  if (lost_) {
    actions.emplace_back(Reply{event.request, lost_});
  } else if (waiting_.size() >= limits_.max_waiting) {
    const std::string why =
        fmt::format("the queue is full, with {} requests waiting (--max-queued); try again later",
                    waiting_.size());
    actions.emplace_back(Reply{event.request, Error(ErrorKind::unavailable, why)});
  } else {
    waiting_.push_back(event.request);
  }
}

void Scheduler::on(const Finished& event, std::vector<Action>& actions) {
  const auto finished = in_ring_.extract(event.microbatch);
  if (finished.empty()) return;  // It was answered when the pipeline was lost.
  const bool ran_alone = std::exchange(running_alone_, false);
  if (event.error && event.error->kind() == ErrorKind::does_not_fit && !ran_alone) {
    to_run_alone_.push_back(finished.mapped());
  } else {
    actions.emplace_back(Reply{finished.mapped(), event.error});
  }
}

void Scheduler::on(const PipelineLost& event, std::vector<Action>& actions) {
  if (!lost_) lost_ = event.error;
  std::vector<RequestId> requests;
  requests.append_range(std::exchange(waiting_, {}));
  requests.append_range(std::exchange(to_run_alone_, {}));
  for (const auto& [microbatch, request] : std::exchange(in_ring_, {})) requests.push_back(request);
  std::ranges::sort(requests);
  for (const RequestId request : requests) actions.emplace_back(Reply{request, lost_});
}

void Scheduler::dispatch_from(std::deque<RequestId>& queue, std::vector<Action>& actions) {
  const CorrelationId microbatch(++microbatch_count_);
  in_ring_.emplace(microbatch, queue.front());
  actions.emplace_back(Dispatch{queue.front(), microbatch});
  queue.pop_front();
}

}  // namespace stagepipe

#include "engine/batch/batch.h"

#include <algorithm>
#include <map>

#include <spdlog/spdlog.h>

#include "base/queue.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class BatchRun {
 public:
  BatchRun(Pipeline& pipeline, const Batch& batch) : pipeline_(pipeline), batch_(batch) {}

  std::size_t run(const std::stop_token& drain, const std::stop_token& give_up) {
    Clock::time_point next_progress = Clock::now() + 2s;
    while (true) {
      while (started_ < batch_.count && in_flight() < pipeline_.capacity() &&
             !drain.stop_requested() && !is_broken_ && !pipeline_.why_refused() && start_next()) {
      }
      if (in_flight() == 0) return conclude();
      if (const auto answer = answers_->pop_until(Clock::now() + 100ms))
        finish(answer->first, answer->second);
      if (give_up.stop_requested()) pipeline_.drain(give_up);
      if (Clock::now() >= next_progress) {
        spdlog::info("{} of {} done", finished_, batch_.count);
        next_progress = Clock::now() + 2s;
      }
    }
  }

 private:
  [[nodiscard]] std::size_t in_flight() const { return started_ - finished_; }

  // False if it has to wait for the memory of those in flight.
  bool start_next() {
    const std::size_t index = started_;
    try {
      Pool& pool = pipeline_.request_pool();
      pipeline_.submit(
          {.inputs = pipeline_.signature().bind_inputs(batch_.read(index, pool), pool),
           .label = std::to_string(index)},
          {.id = CorrelationId(1), .start = index == 0, .end = index + 1 == batch_.count},
          [answers = answers_, index](Result result) {
            answers->push({index, std::move(result)});
          });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::does_not_fit) {
        finish(index, std::unexpected(error));
      } else if (in_flight() == 0) {
        finish(index, std::unexpected(Error(error.kind(),
                                            fmt::format("{} in the queue; raise --max-queued-bytes "
                                                        "and rank 0's --memory",
                                                        error.what()))));
      } else {
        return false;
      }
    }
    ++started_;
    return true;
  }

  void finish(std::size_t index, const Result& result) {
    ++finished_;
    try {
      if (!result) throw Error(result.error());
      batch_.take(index, pipeline_.signature().name_outputs(result->outputs));
    } catch (const Error& error) {
      is_broken_ = pipeline_.workload().kind == ModelKind::stateful;
      if (error.kind() == ErrorKind::no_sequence) {
        orphans_.emplace(index, error);
        return;
      }
      first_failed_ = std::min(first_failed_, index);
      batch_.failed(index, error);
    }
  }

  // The steps that waited behind a failed one did not run. If none before them failed, the state
  // was lost between two steps, and the first without it counts as the failure.
  std::size_t conclude() {
    if (orphans_.empty()) return started_;
    const auto& [index, error] = *orphans_.begin();
    if (first_failed_ < index) return index;
    batch_.failed(index, error);
    return index + 1;
  }

  using Answers = Queue<std::pair<std::size_t, Result>>;

  Pipeline& pipeline_;
  const Batch& batch_;
  std::shared_ptr<Answers> answers_ = std::make_shared<Answers>();
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
  bool is_broken_ = false;  // The inputs are one sequence, whose state now lacks a step.
  std::size_t first_failed_ = batch_.count;
  std::map<std::size_t, Error> orphans_;  // Steps that found no state.
};

}  // namespace

std::size_t run_batch(Pipeline& pipeline, const Batch& batch, const std::stop_token& drain,
                      const std::stop_token& give_up) {
  return BatchRun(pipeline, batch).run(drain, give_up);
}

}  // namespace stagepipe

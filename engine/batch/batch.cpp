#include "engine/batch/batch.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "base/queue.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Outputs = std::expected<NamedValues, Error>;

class BatchRun {
 public:
  BatchRun(Engine& engine, const Batch& batch) : engine_(engine), batch_(batch) {}

  std::size_t run(const std::stop_token& drain, const std::stop_token& give_up) {
    Clock::time_point next_progress = Clock::now() + 2s;
    while (true) {
      while (started_ < batch_.count && has_room() && !drain.stop_requested() && !is_broken_ &&
             !pipeline_.why_refused() && start_next()) {
      }
      if (in_flight() == 0) return started_;
      if (const auto answer = answers_->pop_until(Clock::now() + 100ms))
        finish(answer->first, answer->second);
      if (give_up.stop_requested()) engine_.drain(give_up);
      if (Clock::now() >= next_progress) {
        spdlog::info("{} of {} done", finished_, batch_.count);
        next_progress = Clock::now() + 2s;
      }
    }
  }

 private:
  [[nodiscard]] std::size_t in_flight() const { return started_ - finished_; }

  // A step that fails its checks must end the sequence before the next one starts.
  [[nodiscard]] bool has_room() const {
    return in_flight() <
           (pipeline_.workload().kind == ModelKind::stateful
                ? 1
                : std::min(pipeline_.capacity(), engine_.parts().options.max_queued_requests));
  }

  // False if it has to wait for the memory of those in flight.
  bool start_next() {
    const std::size_t index = started_;
    try {
      engine_.infer(batch_.read(index, pipeline_.request_pool()),
                    {.label = std::to_string(index),
                     .sequence = {.id = 1U, .start = index == 0, .end = index + 1 == batch_.count},
                     .borrows_outputs = true},
                    [answers = answers_, index](Outputs result) {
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

  void finish(std::size_t index, const Outputs& result) {
    ++finished_;
    try {
      if (!result) throw Error(result.error());
      batch_.take(index, *result);
    } catch (const Error& error) {
      is_broken_ = pipeline_.workload().kind == ModelKind::stateful;
      batch_.failed(index, error);
    }
  }

  using Answers = Queue<std::pair<std::size_t, Outputs>>;

  Engine& engine_;
  const Pipeline& pipeline_ = engine_.parts().pipeline;
  const Batch& batch_;
  std::shared_ptr<Answers> answers_ = std::make_shared<Answers>();
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
  bool is_broken_ = false;  // The inputs are one sequence, whose state now lacks a step.
};

}  // namespace

std::size_t run_batch(Engine& engine, const Batch& batch, const std::stop_token& drain,
                      const std::stop_token& give_up) {
  return BatchRun(engine, batch).run(drain, give_up);
}

}  // namespace stagepipe

#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "proto/control.pb.h"
#include "runtime/link/credit.h"
#include "runtime/link/frame.h"
#include "runtime/session/program_runner.h"
#include "runtime/system/queue.h"

namespace stagepipe {

// A rank's compute thread: it loads the stage, then turns each frame that comes in into one that
// goes out, in order.
class Stage {
 public:
  using OnLoaded = std::function<void(std::optional<Error>)>;

  // `on_computing` runs on the stage's thread, as each microbatch starts and ends.
  Stage(std::uint32_t rank, std::shared_ptr<Pool> pool, std::function<void(bool)> on_computing);
  ~Stage() { stop(); }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  // Call it once. `out` must live until `stop`. `on_loaded` runs on the stage's thread.
  void start(proto::Load load, Link& out, OnLoaded on_loaded);

  // Thread-safe.
  void push(Message frame) { inbox_.push(std::move(frame)); }

  // A finished frame waits for this, and no other microbatch is started meanwhile.
  [[nodiscard]] Credit& send_credit() const { return *send_credit_; }

  // Fails the running microbatch if it is past its time, or has taken the process past its budget
  // with memory that the pool does not see. Call it often, from another thread.
  void stop_runaway_step();

  // Abandons whatever is loading, running or waiting, and waits for the thread.
  void stop();

  // Empty unless the stage is loaded, with profiling on.
  [[nodiscard]] std::vector<NodeProfile> profile() const;

  // Only its byte counts may be read.
  [[nodiscard]] const ValueMap& values() const { return values_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::unique_ptr<ProgramRunner> load_runner(proto::Load load, const std::stop_token& stop);
  void serve(ProgramRunner& runner, Link& out, const std::stop_token& stop);
  void compute(ProgramRunner& runner, Frame& frame, const std::stop_token& stop);

  std::string name_;
  std::shared_ptr<Pool> pool_;
  std::function<void(bool)> on_computing_;
  std::shared_ptr<Credit> send_credit_ = std::make_shared<Credit>();
  ValueMap values_;
  Queue<Message> inbox_;
  std::chrono::duration<double> step_timeout_{};
  std::uint64_t budget_bytes_ = 0;

  struct RunningStep {
    std::stop_source stop;
    Clock::time_point start;
    std::optional<Error> why_stopped;
  };
  mutable std::mutex step_mutex_;  // For the next two.
  std::shared_ptr<ProgramRunner> runner_;
  std::optional<RunningStep> step_;

  std::jthread thread_;
};

}  // namespace stagepipe

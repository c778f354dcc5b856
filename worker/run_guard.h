#pragma once

#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>

#include "base/correlation_id.h"
#include "base/error.h"

namespace stagepipe {

// Stops the running microbatch when it has to be. Thread-safe.
class RunGuard {
 public:
  // 0 is no limit.
  void set_limits(double timeout_seconds, std::uint64_t budget_bytes);

  [[nodiscard]] std::stop_token begin(const CorrelationId& microbatch);

  // Why it was stopped, if it was.
  std::optional<Error> end();

  // Stops a microbatch that is past its time, or has taken the process past its budget with memory
  // that the pool does not see. Call it often. Returns, once, one that is still inside a kernel
  // long after its time.
  [[nodiscard]] std::optional<CorrelationId> check();

  // Nobody waits for this one: stops it now, or as soon as it begins.
  void abandon(const CorrelationId& microbatch);

  // The same for all, from now on.
  void abandon_all();

 private:
  struct Running {
    CorrelationId microbatch;
    std::chrono::steady_clock::time_point start;
    bool is_stuck = false;
  };

  void stop(Error why);

  std::mutex mutex_;
  double timeout_seconds_ = 0;
  std::uint64_t budget_bytes_ = 0;
  std::optional<Running> running_;
  std::stop_source stop_;
  std::optional<Error> why_stopped_;
  std::deque<CorrelationId> abandoned_;
  bool abandons_all_ = false;
};

}  // namespace stagepipe

#pragma once

#include <condition_variable>
#include <mutex>

#include "coordinator/pipeline/pipeline.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// The one count of calls: whether another may wait, how many are open, and what became of them.
// Thread-safe.
class Admission {
 public:
  // A call is open while its ticket lives. Take it before asking for a refusal, or a drain could
  // slip in between.
  using Ticket = std::unique_ptr<Admission, void (*)(Admission*)>;

  // A call's time, but for what is left of it after these.
  struct Timing {
    std::int64_t input_ns = 0;
    std::int64_t queue_ns = 0;
    std::int64_t compute_ns = 0;
  };

  Admission(const Pipeline& pipeline, std::size_t max_waiting)
      : pipeline_(pipeline), max_waiting_(max_waiting) {}

  [[nodiscard]] Ticket open();
  void wait_until_none_is_open();
  [[nodiscard]] bool is_any_open() const;

  // Why a new call is refused. A full queue does not count for a model with state: the next step
  // of a live sequence is always taken, and only the call says which it is.
  [[nodiscard]] std::optional<Error> refusal() const;
  [[nodiscard]] std::optional<Error> why_full() const;

  [[nodiscard]] std::size_t waiting() const { return pipeline_.waiting() + waiting_outside; }
  std::atomic<std::size_t> waiting_outside = 0;  // Admitted calls that the pipeline has not seen.

  void count_success(const Call& call, std::size_t rows, const Timing& timing);
  // Also for a request that a front turns away itself.
  void count_failure(const Call& call, const Error& error);
  void count_token(const Call& call, bool is_first);
  [[nodiscard]] Statistics statistics() const;

 private:
  const Pipeline& pipeline_;
  std::size_t max_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable idle_;
  std::size_t open_count_ = 0;
  Statistics statistics_;
};

[[nodiscard]] inline std::int64_t age_ns(const Call& call) {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now() - call.arrived).count();
}

}  // namespace stagepipe

#include "worker/run_guard.h"

#include <algorithm>

#include "base/process_memory.h"

namespace stagepipe {
namespace {

Error abandoned_error() { return {ErrorKind::cancelled, "nobody waits for it any more"}; }

}  // namespace

void RunGuard::set_limits(double timeout_seconds, std::uint64_t budget_bytes) {
  const std::scoped_lock lock(mutex_);
  timeout_seconds_ = timeout_seconds;
  budget_bytes_ = budget_bytes;
}

std::stop_token RunGuard::begin(const CorrelationId& microbatch) {
  const std::scoped_lock lock(mutex_);
  running_ = {microbatch, std::chrono::steady_clock::now()};
  if (stop_.stop_requested()) stop_ = {};
  if (abandons_all_ || std::erase(abandoned_, microbatch) > 0) stop(abandoned_error());
  return stop_.get_token();
}

std::optional<Error> RunGuard::end() {
  const std::scoped_lock lock(mutex_);
  running_.reset();
  return std::exchange(why_stopped_, std::nullopt);
}

std::optional<CorrelationId> RunGuard::check() {
  constexpr double grace_seconds = 3;  // Beside the time-out over again.
  const std::scoped_lock lock(mutex_);
  if (!running_) return std::nullopt;
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - running_->start).count();
  if (timeout_seconds_ > 0 && seconds > 2 * timeout_seconds_ + grace_seconds &&
      !std::exchange(running_->is_stuck, true))
    return running_->microbatch;
  if (timeout_seconds_ > 0 && seconds > timeout_seconds_) {
    stop({ErrorKind::timed_out,
          fmt::format("the step was stopped at its time-out of {} s (--step-timeout)",
                      timeout_seconds_)});
  } else if (budget_bytes_ > 0 && resident_bytes() > budget_bytes_) {
    stop({ErrorKind::does_not_fit,
          "the step was stopped as it passed the memory budget; send a smaller request, or raise "
          "--memory"});
  }
  return std::nullopt;
}

void RunGuard::abandon(const CorrelationId& microbatch) {
  constexpr std::size_t max_remembered = 256;  // Some have passed this rank already.
  const std::scoped_lock lock(mutex_);
  if (running_ && running_->microbatch == microbatch) stop(abandoned_error());
  abandoned_.push_back(microbatch);
  if (abandoned_.size() > max_remembered) abandoned_.pop_front();
}

void RunGuard::abandon_all() {
  const std::scoped_lock lock(mutex_);
  abandons_all_ = true;
  if (running_) stop(abandoned_error());
}

void RunGuard::stop(Error why) {
  if (!why_stopped_) why_stopped_ = std::move(why);
  stop_.request_stop();
}

}  // namespace stagepipe

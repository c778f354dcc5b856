#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace stagepipe {

// Wakes the polling thread when another thread has given it work.
class Bell {
 public:
  void ring() {
    const std::scoped_lock lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  // Returns at once if it was rung since the last wait.
  void wait_for(std::chrono::nanoseconds timeout) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return std::exchange(rung_, false); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

}  // namespace stagepipe

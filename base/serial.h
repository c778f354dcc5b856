#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>

namespace stagepipe {

// Runs tasks one at a time and in order, on whichever thread finds it idle. A task may post
// another. If one throws, the rest still run, and then that thread gets the exception.
class Serial {
 public:
  void post(std::move_only_function<void()> task) {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (std::exchange(running_, true)) return;
    std::exception_ptr thrown;
    while (!tasks_.empty()) {
      task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      try {
        std::exchange(task, nullptr)();
      } catch (...) {
        if (!thrown) thrown = std::current_exception();
      }
      lock.lock();
    }
    running_ = false;
    if (thrown) std::rethrow_exception(thrown);
  }

 private:
  std::mutex mutex_;
  std::deque<std::move_only_function<void()>> tasks_;
  bool running_ = false;
};

}  // namespace stagepipe

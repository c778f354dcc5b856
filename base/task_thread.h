#pragma once

#include <functional>
#include <thread>

#include "base/queue.h"

namespace stagepipe {

// Runs tasks in order, away from a thread that must not block.
class TaskThread {
 public:
  using Task = std::move_only_function<void()>;

  TaskThread()
      : thread_([this] {
          while (std::optional<Task> task = tasks_.pop()) (*task)();
        }) {}
  ~TaskThread() { finish(); }
  TaskThread(const TaskThread&) = delete;
  TaskThread& operator=(const TaskThread&) = delete;

  void post(Task task) { tasks_.push(std::move(task)); }

  // Runs the tasks posted so far. Later ones are dropped.
  void finish() {
    tasks_.close();
    if (thread_.joinable()) thread_.join();
  }

 private:
  Queue<Task> tasks_;
  std::jthread thread_;
};

}  // namespace stagepipe

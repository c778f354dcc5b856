#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace stagepipe {

// Hands items from any thread to another, in order. It has no bound of its own: whatever feeds
// it is bounded by the coordinator's window or by a link's credit.
template <class Item>
class Queue {
 public:
  // Drops the item if the queue is closed. The queue must outlive the call, not just the item.
  void push(Item item) {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    items_.push_back(std::move(item));
    lock.unlock();  // A thread that is woken on this core would only find it held, and sleep again.
    changed_.notify_one();
  }

  // Blocks. Nothing once the queue is closed and empty.
  std::optional<Item> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !items_.empty(); });
    return take();
  }

  // The same, and nothing at `deadline`.
  std::optional<Item> pop_until(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return closed_ || !items_.empty(); });
    return take();
  }

  [[nodiscard]] bool is_empty() const {
    const std::scoped_lock lock(mutex_);
    return items_.empty();
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::optional<Item> take() {
    if (items_.empty()) return std::nullopt;
    std::optional<Item> item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  bool closed_ = false;
};

}  // namespace stagepipe

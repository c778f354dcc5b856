#pragma once

#include <atomic>
#include <memory>

#include "base/task_thread.h"
#include "coordinator/dispatch/request.h"
#include "tensor/pool.h"

namespace stagepipe {

// Finds results a place to stay while their clients read them. Where they arrive, they would hold
// up the results behind them for as long as a client liked. Thread-safe.
//
// A result moves into the queue's pool, of which an eighth is kept for others. One at a time that
// has no room there may stay where it is. A further one waits while that one's client may yet prove
// quick, and is then refused.
class ResultRoom {
 public:
  explicit ResultRoom(Pool& pool) : pool_(pool) {}

  // `then` may run on another thread.
  void place(Answer answer, bool may_refuse, OnResult then);

  // Results that are waiting are placed or refused; later ones that would wait are dropped.
  void finish() { waiter_.finish(); }

 private:
  [[nodiscard]] bool move_to_pool(NumberedValues& outputs, std::size_t bytes) const;
  [[nodiscard]] bool let_stay(NumberedValues& outputs) const;

  Pool& pool_;
  // Since when the result that stays has been there; 0 if there is none.
  std::shared_ptr<std::atomic<std::int64_t>> staying_since_ns_ =
      std::make_shared<std::atomic<std::int64_t>>(0);
  TaskThread waiter_;
};

}  // namespace stagepipe

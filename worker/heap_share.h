#pragma once

#include <cstddef>

#include "tensor/pool.h"

namespace stagepipe {

// While one lives, what this thread takes with `new` counts against the pool's limit, and past it
// is a std::bad_alloc. Some kernels keep their scratch there, and can fill a budget in a moment.
class HeapShare {
 public:
  explicit HeapShare(Pool& pool);
  ~HeapShare();
  HeapShare(const HeapShare&) = delete;
  HeapShare& operator=(const HeapShare&) = delete;

  [[nodiscard]] bool was_refused() const { return was_refused_; }

  // For the allocation functions. After one refusal, all is granted, so that it can be reported.
  static constinit thread_local HeapShare* current;
  [[nodiscard]] bool take(std::size_t bytes);
  void give_back(std::size_t bytes) { taken_bytes_ -= std::min(taken_bytes_, bytes); }

 private:
  Pool& pool_;
  std::size_t taken_bytes_ = 0;
  std::size_t reserved_bytes_ = 0;
  bool was_refused_ = false;
};

}  // namespace stagepipe

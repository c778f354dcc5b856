#include "worker/heap_share.h"

#include "base/byte_size.h"

namespace stagepipe {
namespace {

// Of the margin that a rank keeps outside its pool.
constexpr std::size_t free_heap_bytes = 4_MiB;

}  // namespace

constinit thread_local HeapShare* HeapShare::current = nullptr;

HeapShare::HeapShare(Pool& pool) : pool_(pool) { current = this; }

HeapShare::~HeapShare() {
  current = nullptr;
  if (reserved_bytes_ > 0) pool_.reserve_outside(0);
}

bool HeapShare::take(std::size_t bytes) {
  taken_bytes_ += bytes;
  if (was_refused_ || taken_bytes_ <= reserved_bytes_ + free_heap_bytes) return true;
  // The pool's own lists grow under its lock.
  if (Pool::is_locked_here()) return true;
  reserved_bytes_ = taken_bytes_ - free_heap_bytes / 2;
  was_refused_ = !pool_.reserve_outside(reserved_bytes_);
  return !was_refused_;
}

}  // namespace stagepipe

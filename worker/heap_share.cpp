#include "worker/heap_share.h"

#include <cstdlib>
#include <new>

#include <malloc.h>

#include "base/byte_size.h"

namespace stagepipe {
namespace {

// Of the margin that a rank keeps outside its pool.
constexpr std::size_t free_heap_bytes = 4_MiB;
constexpr std::size_t chunk_header_bytes = 16;

thread_local HeapShare* current_share = nullptr;

}  // namespace

HeapShare::HeapShare(Pool& pool) : pool_(pool) { current_share = this; }

HeapShare::~HeapShare() {
  current_share = nullptr;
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

// The other forms of these two call them.

void* operator new(std::size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  stagepipe::HeapShare* share = stagepipe::current_share;
  if (share == nullptr || share->take(malloc_usable_size(block) + stagepipe::chunk_header_bytes))
    return block;
  std::free(block);
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  if (stagepipe::current_share != nullptr && block != nullptr)
    stagepipe::current_share->give_back(malloc_usable_size(block) + stagepipe::chunk_header_bytes);
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

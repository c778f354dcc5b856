// Only the stagepipe program links this: a library must leave its host's allocator alone.

#include <cstdlib>
#include <new>

#include <malloc.h>

#include "worker/heap_share.h"

namespace {

std::size_t bytes_of_chunk(void* block) { return malloc_usable_size(block) + 16; }

}  // namespace

// The other forms of these two call them.

void* operator new(std::size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  stagepipe::HeapShare* share = stagepipe::HeapShare::current;
  if (share == nullptr || share->take(bytes_of_chunk(block))) return block;
  std::free(block);
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  if (stagepipe::HeapShare::current != nullptr && block != nullptr)
    stagepipe::HeapShare::current->give_back(bytes_of_chunk(block));
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

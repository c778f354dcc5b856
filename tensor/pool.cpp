#include "tensor/pool.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include <sys/mman.h>

#include "base/error.h"

namespace stagepipe {

// Sits just before the bytes that it describes.
struct alignas(Pool::alignment) Pool::Block {
  std::size_t capacity = 0;
  std::size_t requested = 0;

  // Large blocks are mapped on their own, so that giving one back really shrinks the process.
  static bool is_mapped(std::size_t bytes) { return bytes >= 64_KiB; }
  static std::size_t extent(std::size_t bytes) { return sizeof(Block) + bytes + padding; }

  static void* map(std::size_t bytes) {
    return mmap(nullptr, extent(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }

  static Block* create(std::size_t bytes) {
    void* memory = is_mapped(bytes) ? map(bytes) : std::aligned_alloc(alignment, extent(bytes));
    return memory == nullptr || memory == MAP_FAILED ? nullptr : place(memory, bytes);
  }

  static Block* place(void* memory, std::size_t bytes) {
    if (bytes >= 2_MiB) madvise(memory, extent(bytes), MADV_HUGEPAGE);
    return new (memory) Block{.capacity = bytes};
  }

  // Keeps its pages, so only the new ones have to be faulted in. Null if it fails.
  Block* grow(std::size_t bytes) {
    // ThreadSanitizer does not see a place that mremap chooses, and takes its last use for a race.
    void* memory = map(bytes);
    if (memory != MAP_FAILED && mremap(this, extent(capacity), extent(bytes),
                                       MREMAP_MAYMOVE | MREMAP_FIXED, memory) == memory)
      return place(memory, bytes);
    // A failed mremap may have unmapped `memory`, and another thread taken it: so it is left alone.
    destroy();
    return create(bytes);
  }

  void destroy() {
    if (is_mapped(capacity)) {
      munmap(this, extent(capacity));
    } else {
      std::free(this);
    }
  }
};

namespace {

thread_local bool is_in_pool = false;

class PoolLock {
 public:
  explicit PoolLock(std::mutex& mutex) : lock_(mutex) { is_in_pool = true; }
  ~PoolLock() { is_in_pool = false; }
  PoolLock(const PoolLock&) = delete;
  PoolLock& operator=(const PoolLock&) = delete;

 private:
  std::scoped_lock<std::mutex> lock_;
};

constexpr std::size_t max_block_bytes = std::size_t{1} << 46U;

std::size_t round_up(std::size_t bytes, std::size_t step) {
  return (std::max<std::size_t>(bytes, 1) + step - 1) / step * step;
}

// Eight classes for each doubling, so rounding adds an eighth at most.
std::size_t size_class(std::size_t bytes) {
  return round_up(bytes, std::max(Pool::alignment, std::bit_floor(bytes) / 8));
}

}  // namespace

Pool::Burst::Burst(Pool& pool) : pool_(pool) {
  const PoolLock lock(pool_.mutex_);
  pool_.burst_base_bytes_ = pool_.stats_.in_use_bytes;
}

Pool::Burst::~Burst() {
  const PoolLock lock(pool_.mutex_);
  pool_.burst_base_bytes_.reset();
  pool_.burst_bytes_ = 0;
  pool_.trim_idle(pool_.options_.max_idle_bytes);
}

Pool::~Pool() { trim_idle(0); }

std::optional<Buffer> Pool::try_allocate(std::size_t bytes) {
  void* pointer = acquire(bytes);
  if (pointer == nullptr) return std::nullopt;
  std::shared_ptr<void> owner(
      pointer, [pool = shared_from_this()](void* released) { pool->release(released); });
  return Buffer(std::move(owner), {static_cast<std::byte*>(pointer), bytes});
}

Buffer Pool::allocate(std::size_t bytes) {
  if (std::optional<Buffer> buffer = try_allocate(bytes)) return *std::move(buffer);
  fail(ErrorKind::does_not_fit, "no room for {}: {} is left", format_bytes(bytes),
       format_bytes(room_bytes()));
}

void* Pool::acquire(std::size_t bytes, Limit limit) {
  if (bytes > max_block_bytes) return nullptr;
  const PoolLock lock(mutex_);
  const std::size_t room = room_locked();
  std::size_t capacity = size_class(bytes);
  if (options_.max_idle_bytes == 0 || capacity > room) capacity = round_up(bytes, alignment);
  if (capacity > room && limit == Limit::enforce) return nullptr;

  Block* block = reuse(capacity);
  Block* outgrown = block == nullptr ? reuse_smaller(capacity) : nullptr;
  if (block != nullptr) {
    ++stats_.hits;
  } else {
    trim_idle(room - std::min(room, capacity));
    const std::size_t needed =
        std::max(stats_.in_use_bytes + capacity, burst_base_bytes_.value_or(0) + burst_bytes_);
    if (needed <= options_.target_bytes)
      trim_idle(options_.target_bytes - stats_.in_use_bytes - capacity);
    block = outgrown != nullptr ? outgrown->grow(capacity) : Block::create(capacity);
    if (block == nullptr) return nullptr;
    ++stats_.misses;
  }
  block->requested = bytes;
  requested_bytes_ += bytes;
  ++block_count_;
  stats_.in_use_bytes += capacity;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.in_use_bytes);
  if (burst_base_bytes_ && stats_.in_use_bytes > *burst_base_bytes_) {
    burst_bytes_ = std::max(burst_bytes_, stats_.in_use_bytes - *burst_base_bytes_);
  }
  return block + 1;
}

void Pool::release(void* pointer) {
  if (pointer == nullptr) return;
  Block* block = static_cast<Block*>(pointer) - 1;
  const PoolLock lock(mutex_);
  requested_bytes_ -= block->requested;
  --block_count_;
  stats_.in_use_bytes -= block->capacity;
  const std::size_t max_idle_bytes = std::max(options_.max_idle_bytes, burst_bytes_);
  if (block->capacity > max_idle_bytes) {
    block->destroy();
    return;
  }
  if (options_.poison) std::memset(pointer, 0xFF, block->requested);
  idle_by_capacity_[block->capacity].push_back(idle_.insert(idle_.end(), block));
  stats_.idle_bytes += block->capacity;
  trim_idle(max_idle_bytes);
}

// Takes the block of this capacity that was released last: it is the likeliest to be in cache.
Pool::Block* Pool::reuse(std::size_t capacity) {
  const auto found = idle_by_capacity_.find(capacity);
  if (found == idle_by_capacity_.end()) return nullptr;
  Block* block = *found->second.back();
  idle_.erase(found->second.back());
  found->second.pop_back();
  if (found->second.empty()) idle_by_capacity_.erase(found);
  stats_.idle_bytes -= capacity;
  return block;
}

// A value that grows from run to run, as a cache does, leaves blocks that are a little too small.
Pool::Block* Pool::reuse_smaller(std::size_t capacity) {
  const auto next = idle_by_capacity_.lower_bound(capacity);
  if (next == idle_by_capacity_.begin()) return nullptr;
  const std::size_t smaller = std::prev(next)->first;
  return Block::is_mapped(smaller) && 2 * smaller > capacity ? reuse(smaller) : nullptr;
}

void Pool::trim_idle(std::size_t to_bytes) {
  while (stats_.idle_bytes > to_bytes) {
    Block* oldest = idle_.front();
    const auto same_capacity = idle_by_capacity_.find(oldest->capacity);
    same_capacity->second.pop_front();
    if (same_capacity->second.empty()) idle_by_capacity_.erase(same_capacity);
    idle_.pop_front();
    stats_.idle_bytes -= oldest->capacity;
    oldest->destroy();
  }
}

void Pool::configure(const Options& options) {
  const PoolLock lock(mutex_);
  options_ = options;
  trim_idle(std::min(options.max_idle_bytes, room_locked()));
}

bool Pool::reserve_outside(std::size_t bytes) {
  const PoolLock lock(mutex_);
  outside_bytes_ = 0;
  if (bytes > room_locked()) return false;
  outside_bytes_ = bytes;
  trim_idle(room_locked());
  return true;
}

bool Pool::is_locked_here() { return is_in_pool; }

Pool::Options Pool::options() const {
  const PoolLock lock(mutex_);
  return options_;
}

Pool::Stats Pool::stats() const {
  const PoolLock lock(mutex_);
  Stats stats = stats_;
  if (const std::size_t held = stats.in_use_bytes + stats.idle_bytes; held > 0) {
    stats.fragmentation = 1 - static_cast<double>(requested_bytes_) / static_cast<double>(held);
  }
  return stats;
}

std::size_t Pool::room_bytes() const {
  const PoolLock lock(mutex_);
  return room_locked();
}

std::size_t Pool::room_locked() const {
  // For each block: its header and padding, and the objects that its user keeps about it.
  constexpr std::size_t overhead_bytes = 512;
  const std::size_t taken = stats_.in_use_bytes + block_count_ * overhead_bytes + outside_bytes_;
  return options_.limit_bytes - std::min(options_.limit_bytes, taken);
}

Buffer untouched_zeros(std::size_t bytes) {
  if (bytes == 0) return {};
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return {std::shared_ptr<void>(start, [bytes](void* mapped) { munmap(mapped, bytes); }),
          {static_cast<std::byte*>(start), bytes}};
}

}  // namespace stagepipe

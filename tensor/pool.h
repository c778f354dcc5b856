#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/byte_size.h"
#include "stagepipe/pool_stats.h"
#include "tensor/buffer.h"

namespace stagepipe {

// A size-class allocator that keeps released blocks for reuse and refuses to pass a limit.
// Thread-safe. Make it with std::make_shared: each of its Buffers keeps it alive.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t alignment = 64;
  static constexpr std::size_t padding = 64;  // Readable past each block: vector code overreads.

  struct Options {
    // On bytes in use plus idle ones. There, idle blocks are given back, then requests refused.
    std::size_t limit_bytes = unlimited;
    // Past it, the blocks idle for longest are given back. With 0, sizes are not rounded up.
    std::size_t max_idle_bytes = 64_MiB;
    // Idle blocks are also given back to stay under this, unless a burst needs more than it.
    std::size_t target_bytes = unlimited;
    // Overwrites released blocks, so that a use after release shows in the answers.
    bool poison = false;
  };

  using Stats = PoolStats;

  // While one lives, the pool may keep as many idle bytes as the burst has had in use at once.
  // A run that is larger than planned then pays for fresh pages once, and not at every node.
  class Burst {
   public:
    explicit Burst(Pool& pool);
    ~Burst();
    Burst(const Burst&) = delete;
    Burst& operator=(const Burst&) = delete;

   private:
    Pool& pool_;
  };

  Pool() = default;
  explicit Pool(const Options& options) : options_(options) {}
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  [[nodiscard]] std::optional<Buffer> try_allocate(std::size_t bytes);
  [[nodiscard]] Buffer allocate(std::size_t bytes);  // Throws `does_not_fit`.

  // For callers that cannot hold a Buffer. Null if refused; otherwise `release` it.
  enum class Limit : std::uint8_t { enforce, ignore };
  [[nodiscard]] void* acquire(std::size_t bytes, Limit limit = Limit::enforce);
  void release(void* pointer);

  // Counts this much memory that lies elsewhere against the limit, in place of the last amount.
  // False if there is no room for it.
  bool reserve_outside(std::size_t bytes);
  // Whether this thread is inside a call to some pool, and so must not make another.
  [[nodiscard]] static bool is_locked_here();

  void configure(const Options& options);
  [[nodiscard]] Options options() const;
  [[nodiscard]] Stats stats() const;

  // What the limit still allows beside the bytes in use.
  [[nodiscard]] std::size_t room_bytes() const;

 private:
  struct Block;
  using IdleList = std::list<Block*>;

  // These need `mutex_` held.
  [[nodiscard]] std::size_t room_locked() const;
  Block* reuse(std::size_t capacity);
  Block* reuse_smaller(std::size_t capacity);
  void trim_idle(std::size_t to_bytes);

  mutable std::mutex mutex_;
  Options options_;
  Stats stats_;
  std::size_t requested_bytes_ = 0;  // Of the blocks in use.
  std::size_t block_count_ = 0;
  std::size_t outside_bytes_ = 0;
  std::optional<std::size_t> burst_base_bytes_;
  std::size_t burst_bytes_ = 0;
  IdleList idle_;  // Oldest first.
  std::map<std::size_t, std::list<IdleList::iterator>> idle_by_capacity_;
};

// In no pool. Each page takes memory only once it is written to. Throws std::bad_alloc.
[[nodiscard]] Buffer untouched_zeros(std::size_t bytes);

}  // namespace stagepipe

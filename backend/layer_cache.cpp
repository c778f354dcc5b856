#include "backend/layer_cache.h"

#include <algorithm>

#include <sys/mman.h>

#include "base/byte_size.h"
#include "base/error.h"
#include "tensor/pool.h"

namespace stagepipe {

// Huge pages, which take milliseconds to fault in. All layers' caches grow in step, so each starts
// at another place in its first page: otherwise one microbatch would pay for all of theirs.
LayerCache::LayerCache(std::size_t units, std::size_t unit_bytes) : unit_bytes_(unit_bytes) {
  static std::atomic<std::size_t> count = 0;
  constexpr std::size_t page_bytes = 64_KiB;
  const std::size_t skipped = count++ * 13 * page_bytes % 2_MiB;
  bytes_ = untouched_zeros(skipped + units * unit_bytes).slice(skipped, units * unit_bytes);
  madvise(bytes_.data(), bytes_.size(), MADV_HUGEPAGE);
}

void LayerCache::note_use(std::size_t unit) {
  check_invariant(unit < bytes_.size() / unit_bytes_);
  used_units_ = std::max<std::size_t>(used_units_, unit + 1);
}

}  // namespace stagepipe

#pragma once

#include <cstddef>
#include <cstdint>

namespace stagepipe {

struct PoolStats {
  std::size_t in_use_bytes = 0;
  std::size_t idle_bytes = 0;
  std::size_t peak_bytes = 0;  // The most ever in use.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  double fragmentation = 0;  // The share of held bytes that is idle or lost to rounding.
};

}  // namespace stagepipe

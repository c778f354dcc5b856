#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace stagepipe {

// The replicas of one job, and what each has room for.
struct Rings {
  std::uint64_t epoch = 0;  // Counts the jobs.
  std::vector<std::size_t> depths{1};
  std::size_t max_sequences = 0;
  std::size_t cache_tokens = 0;
};

}  // namespace stagepipe

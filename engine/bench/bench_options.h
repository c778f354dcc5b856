#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/signature.h"

namespace stagepipe {

struct BenchOptions {
  std::vector<std::uint32_t> rank_counts{1, 2};
  double seconds = 5;
  std::uint32_t repeats = 5;
  std::size_t clients = 0;  // 0: as many as keep the pipeline full.
  // If it gives no requests, they are random.
  std::function<std::vector<NamedValues>(const Signature&)> read_samples;
  // For a decoder.
  std::vector<std::uint32_t> stream_counts{1, 16};
  std::optional<std::uint32_t> prompt_tokens;
  std::optional<std::uint32_t> new_tokens;
};

}  // namespace stagepipe

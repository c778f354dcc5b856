#pragma once

#include <stop_token>
#include <vector>

#include "engine/parts.h"

namespace stagepipe {

struct LoadResult {
  std::vector<double> requests_per_second;  // One for each repeat.
  std::vector<double> latency_seconds;      // Sorted. A sample of them, past a million.
};

// Keeps `clients` requests in flight, or with 0 the pipeline's capacity. Each repeat lasts at least
// `seconds` and `min_answers`, from one answer to another, so that filling and draining do not
// count. Throws the first error of any request.
[[nodiscard]] LoadResult run_closed_loop(Engine& engine, const std::vector<NamedValues>& samples,
                                         std::size_t clients, std::size_t repeats, double seconds,
                                         std::size_t min_answers, const std::stop_token& stop);

}  // namespace stagepipe

#pragma once

#include <vector>

#include "backend/kernel_nodes.h"
#include "partitioner/planning/plan_choices.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// What a decoder's replica may be planned for: the most wanted first, and each needing less memory
// than the one before. What the user gave is the same in all. Throws `invalid`.
[[nodiscard]] std::vector<Capacity> decoder_capacities(const Decoding& decoding,
                                                       const StateChoices& choices);

// A packed decoder's ranks and its scheduler agree on these. `max_tokens` is of one microbatch.
[[nodiscard]] CacheSizes cache_sizes(const CacheNeeds& needs, std::size_t max_tokens,
                                     const Capacity& capacity);
// All 0 unless it is a packed decoder.
[[nodiscard]] CacheSizes cache_sizes(const Workload& workload);

}  // namespace stagepipe

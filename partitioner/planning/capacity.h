#pragma once

#include <vector>

#include "partitioner/planning/plan_choices.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// What a decoder's replica may be planned for: the most wanted first, and each needing less memory
// than the one before. What the user gave is the same in all. Throws `invalid`.
[[nodiscard]] std::vector<Capacity> decoder_capacities(const Decoding& decoding,
                                                       const StateChoices& choices);

}  // namespace stagepipe

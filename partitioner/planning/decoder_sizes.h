#pragma once

#include "graph/kinds/packed.h"
#include "partitioner/planning/sized_model.h"

namespace stagepipe {

// Fills in the rest of `model`, which has only its graph, for its most wanted capacity.
void size_decoder(SizedModel& model, const PlanChoices& choices);
// Sizes it again for another.
void set_capacity(SizedModel& model, const Capacity& capacity, const PlanChoices& choices);

// The microbatch of a packed decoder that cuts are balanced for: some new tokens, and a chunk.
[[nodiscard]] PackedExtent usual_extent(const Workload& workload);
// Of its inputs, and of those of any encoder's two phases.
[[nodiscard]] InputShapes packed_shapes(const Decoder& decoder, const PackedExtent& extent);
// Of nodes `begin` to `end`, for a microbatch of that many tokens and sampled ones.
[[nodiscard]] double decoding_nanoseconds(const SizedModel& model, Position begin, Position end,
                                          std::size_t tokens, std::size_t sampled);

}  // namespace stagepipe

#pragma once

#include "partitioner/costs.h"
#include "graph/kinds/state.h"

namespace stagepipe {

// As `measure_costs`, where state stays on its rank, for `max_sequences` sequences. `sizes` are
// those of the largest microbatch, whose state is `rows` sequences' at their longest.
[[nodiscard]] Costs measure_stateful_costs(const Graph& graph, Sizes sizes, const State& state,
                                           std::uint64_t rows, std::uint64_t max_sequences,
                                           bool needs_axis_counts);

// Takes a decoder's times from a `usual` step, and keeps to cuts that carry little more than the
// hidden state.
void balance_for_decoding(const Graph& graph, const Sizes& usual, const State& state, Costs& costs);

}  // namespace stagepipe

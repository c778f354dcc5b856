#pragma once

#include "graph/kinds/state.h"
#include "partitioner/costs.h"

namespace stagepipe {

// As if the state's values took no memory.
[[nodiscard]] Sizes without_state(Sizes sizes, const State& state);

// As `measure_costs`, where state stays on its rank, for `max_sequences` sequences. `sizes` are
// those of one whose state is at its longest.
[[nodiscard]] Costs measure_stateful_costs(const Graph& graph, const Sizes& sizes,
                                           const State& state, std::uint64_t max_sequences,
                                           bool needs_axis_counts);

// Each of a decoder's layers has a cut that carries only the hidden state and what all layers
// share. Cuts that carry over a quarter more in a `usual` step become a last resort. `layers` has
// one position in each.
void prefer_narrow_cuts(const std::vector<Costs::Cut>& usual, const std::vector<Position>& layers,
                        Costs& costs);

}  // namespace stagepipe

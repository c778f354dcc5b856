#include "partitioner/state_costs.h"

#include <algorithm>
#include <ranges>

namespace stagepipe {

Sizes without_state(Sizes sizes, const State& state) {
  for (const StatePair& pair : state.pairs) sizes.bytes[pair.input] = sizes.bytes[pair.output] = 0;
  return sizes;
}

Costs measure_stateful_costs(const Graph& graph, const Sizes& sizes, const State& state,
                             std::uint64_t max_sequences, bool needs_axis_counts) {
  Costs costs = measure_costs(graph, without_state(sizes, state), needs_axis_counts);
  for (const StatePair& pair : state.pairs) {
    for (Position position = pair.begin + 1; position < pair.end; ++position)
      costs.cuts[position].allowed = false;
    // During a step, its sequence's state exists twice. The pool rounds sizes up.
    const std::uint64_t held =
        std::max(sizes.bytes[pair.input], sizes.bytes[pair.output]) * (max_sequences + 1) * 9 / 8;
    costs.nodes[pair.begin].held_weights.push_back({.held_bytes = held, .state_bytes = held});
  }
  return costs;
}

void prefer_narrow_cuts(const std::vector<Costs::Cut>& usual, const std::vector<Position>& layers,
                        Costs& costs) {
  if (layers.size() < 2) return;
  std::uint64_t limit = 0;
  for (const auto [one, next] : layers | std::views::pairwise) {
    const auto between = std::span(usual).subspan(one, next - one + 1);
    limit = std::max(limit, std::ranges::min(between, {}, &Costs::Cut::bytes).bytes * 5 / 4);
  }
  for (Position position = 1; position < costs.nodes.size(); ++position)
    costs.cuts[position].is_last_resort = usual[position].bytes > limit;
}

}  // namespace stagepipe

#include "partitioner/state_costs.h"

#include "partitioner/operator_time.h"

namespace stagepipe {
namespace {

Sizes without_state(Sizes sizes, const State& state) {
  for (const StatePair& pair : state.pairs) sizes.bytes[pair.input] = sizes.bytes[pair.output] = 0;
  return sizes;
}

}  // namespace

Costs measure_stateful_costs(const Graph& graph, Sizes sizes, const State& state,
                             std::uint64_t rows, std::uint64_t max_sequences,
                             bool needs_axis_counts) {
  std::vector<std::uint64_t> row_bytes;
  row_bytes.reserve(state.pairs.size());
  for (const StatePair& pair : state.pairs)
    row_bytes.push_back(std::max(sizes.bytes[pair.input], sizes.bytes[pair.output]) / rows);
  Costs costs = measure_costs(graph, without_state(std::move(sizes), state), needs_axis_counts);
  for (const auto& [pair, bytes] : std::views::zip(state.pairs, row_bytes)) {
    for (Position position = pair.begin + 1; position < pair.end; ++position)
      costs.cuts[position].allowed = false;
    // During a step, its rows' state also exists gathered and grown. The pool rounds sizes up.
    const std::uint64_t held = bytes * (max_sequences + 2 * rows) * 9 / 8;
    costs.nodes[pair.begin].holdings.push_back({.held_bytes = held, .state_bytes = held});
  }
  return costs;
}

void balance_for_decoding(const Graph& graph, const Sizes& usual, const State& state,
                          Costs& costs) {
  for (Position position = 0; position < costs.nodes.size(); ++position) {
    costs.nodes[position].nanoseconds = estimate_nanoseconds(graph, usual, graph.nodes()[position]);
  }
  // Between two steps, the weights push the caches out to main memory.
  for (const StatePair& pair : state.pairs)
    costs.nodes[pair.begin].nanoseconds +=
        uncached_nanoseconds(usual.bytes[pair.input] + usual.bytes[pair.output]);
  // The last stage picks the tokens, and the logits stay there.
  costs.cuts.back().bytes = usual.input_shapes.at("input_ids").front() * sizeof(std::int64_t);
  // Each layer has a cut that carries only the hidden state and what every layer shares.
  const std::vector<Costs::Cut> cuts = measure_costs(graph, without_state(usual, state)).cuts;
  std::vector<Position> layers =
      state.pairs | std::views::transform(&StatePair::begin) | std::ranges::to<std::vector>();
  std::ranges::sort(layers);
  std::vector<std::uint64_t> narrowest;
  for (std::size_t pair = 0; pair + 2 < layers.size(); pair += 2) {
    narrowest.push_back(
        std::ranges::min(std::span(cuts).subspan(layers[pair], layers[pair + 2] - layers[pair] + 1),
                         {}, &Costs::Cut::bytes)
            .bytes);
  }
  if (narrowest.empty()) return;
  const std::uint64_t limit = std::ranges::max(narrowest) * 5 / 4;
  for (Position position = 1; position < costs.nodes.size(); ++position)
    costs.cuts[position].is_last_resort = cuts[position].bytes > limit;
}

}  // namespace stagepipe

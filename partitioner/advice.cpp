#include "partitioner/advice.h"

#include <algorithm>
#include <bit>

#include "base/printable.h"
#include "base/words.h"
#include "graph/passes/fixed_inputs.h"
#include "model/walk.h"
#include "partitioner/estimate.h"
#include "partitioner/roles.h"

namespace stagepipe {

std::optional<std::string> advise_fixing_a_flag(const Graph& graph, const Costs& costs) {
  const std::uint64_t total = StageTotals::over(costs, 0, costs.nodes.size()).weight_bytes;
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    const Graph::Node& node = graph.nodes()[position];
    if (!is_standard(*node.proto, "If") ||
        2 * StageTotals::over(costs, position, position + 1).weight_bytes < total)
      continue;
    ValueId flag = node.reads.front();
    while (graph[flag].origin == Graph::Origin::computed &&
           passes_flag_on(*graph.nodes()[graph[flag].producer].proto)) {
      flag = graph.nodes()[graph[flag].producer].reads.front();
    }
    if (graph[flag].origin != Graph::Origin::input) continue;
    return fmt::format(
        "node {} is an If that holds most of the model, and only one of its branches can be cut; "
        "choose it with --fix-input {}=true or =false",
        quote(node.proto->name()), printable(graph[flag].name));
  }
  return std::nullopt;
}

std::optional<std::string> advise_less_state(const Costs& costs) {
  const StageTotals all = StageTotals::over(costs, 0, costs.nodes.size());
  if (all.state_bytes <= all.held_bytes / 10) return std::nullopt;
  return fmt::format(
      "the state of sequences takes {} in all; --max-sequences and --max-context lower that",
      format_bytes(all.state_bytes));
}

std::optional<std::string> advise_fewer_ranks(const Costs& costs,
                                              const std::vector<Resources>& ranks,
                                              const Cuts& cuts) {
  const std::uint64_t planned = bottleneck_of(costs, ranks, cuts).nanoseconds;
  const auto all_on = [&](bool device) {
    return StageTotals::over(costs, 0, costs.nodes.size(), device).nanoseconds;
  };
  const std::uint64_t work = std::min(all_on(false), all_on(!costs.device_nodes.empty()));
  std::uint64_t best = planned - planned / 10;
  std::size_t best_count = 0;
  double pace = 0;
  for (std::size_t count = 1; count < ranks.size(); ++count) {
    pace += ranks[count - 1].pace();
    if (static_cast<double>(work) / pace >= static_cast<double>(best))
      continue;  // Even with free links.
    if (count > 8 && !std::has_single_bit(count)) continue;
    std::vector<Resources> fewer(ranks.begin(), ranks.begin() + static_cast<std::ptrdiff_t>(count));
    if (count == 1) fewer.front().link_bytes_per_second = 0;
    const std::optional<Cuts> other =
        best_cuts(costs, fewer, all_working(costs, fewer), Balance::time);
    const std::uint64_t time = other ? bottleneck_of(costs, fewer, *other).nanoseconds : best;
    if (time < best) std::tie(best, best_count) = std::pair(time, count);
  }
  if (best_count == 0) return std::nullopt;
  return fmt::format(
      "{} would be about {:.1f} times as fast as {}", count_of(best_count, "rank"),
      static_cast<double>(planned) / static_cast<double>(std::max<std::uint64_t>(best, 1)),
      ranks.size());
}

}  // namespace stagepipe

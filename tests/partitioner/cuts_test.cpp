#include "partitioner/cuts.h"

#include <random>

#include "graph/input_shapes.h"
#include "graph/passes/prepare.h"
#include "partitioner/estimate.h"
#include "partitioner/roles.h"
#include "tests/runtime/random_model.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

using Score = std::pair<std::uint64_t, std::uint64_t>;  // What is balanced, then the other.

struct Problem {
  Costs costs;
  std::vector<Resources> ranks;
  std::vector<Role> roles;

  // Nothing if the cuts break a rule.
  [[nodiscard]] std::optional<Score> score(const Cuts& cuts, Balance balance) const {
    std::uint64_t bytes = 0;
    std::uint64_t time = 0;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const bool is_empty = cuts[rank] == cuts[rank + 1];
      const Estimate estimate =
          estimate_stage(costs, StageTotals::over(costs, cuts[rank], cuts[rank + 1]), ranks[rank]);
      const std::uint64_t counted = ranks[rank].budget_bytes > 0 ? estimate.total_bytes : 0;
      if (!costs.cuts[cuts[rank]].allowed || roles[rank] == (is_empty ? Role::work : Role::relay) ||
          counted > ranks[rank].budget_bytes) {
        return std::nullopt;
      }
      bytes = std::max(bytes, counted);
      time = std::max(time, estimate.nanoseconds());
    }
    return balance == Balance::time ? Score(time, bytes) : Score(bytes, time);
  }

  // Tries every way to go on from `cuts`.
  [[nodiscard]] std::optional<Score> brute_force(Cuts cuts, Balance balance) const {
    const Position from = cuts.back();
    cuts.push_back(costs.nodes.size());
    if (cuts.size() > ranks.size()) return score(cuts, balance);
    std::optional<Score> best;
    for (cuts.back() = from; cuts.back() <= costs.nodes.size(); ++cuts.back()) {
      const std::optional<Score> found = brute_force(cuts, balance);
      if (found && (!best || found < best)) best = found;
    }
    return best;
  }

  // Returns whether anything fits.
  [[nodiscard]] bool expect_the_best() const {
    for (const Balance balance : {Balance::time, Balance::memory}) {
      const std::optional<Cuts> cuts = best_cuts(costs, ranks, roles, balance);
      const std::optional<Score> best = brute_force({0}, balance);
      EXPECT_EQ(cuts.has_value(), best.has_value());
      EXPECT_EQ(cuts.and_then([&](const Cuts& found) { return score(found, balance); }), best);
    }
    return fits(costs, ranks, roles);
  }
};

Costs random_costs(std::mt19937& random) {
  Costs costs;
  std::vector<Costs::HeldWeight> shared(3, {.held_bytes = random() % 60_MiB});
  for (Position position = 0, count = random() % 11; position < count; ++position) {
    Costs::Node node{.nanoseconds = random() % 20'000'000,
                     .live_bytes = random() % 20_MiB,
                     .load_bytes = random() % 60_MiB,
                     .rewritten_bytes = random() % 20_MiB};
    node.held_weights.push_back({.held_bytes = random() % 50_MiB});
    if (const std::size_t which = random() % 6; which < shared.size()) {
      node.held_weights.push_back(shared[which]);
      shared[which].first_from = position + 1;
    }
    costs.nodes.push_back(node);
  }
  for (Position position = 0; position <= costs.nodes.size(); ++position) {
    costs.cuts.push_back({.allowed = random() % 5 > 0, .bytes = random() % 6 * 8_MiB});
  }
  costs.cuts.front().allowed = costs.cuts.back().allowed = true;
  return costs;
}

Problem pose(Costs costs, std::uint64_t spread_bytes, std::mt19937& random) {
  Problem problem{.costs = std::move(costs), .ranks = std::vector<Resources>(1 + random() % 4)};
  for (Resources& rank : problem.ranks) {
    rank = {.budget_bytes =
                random() % 8 == 0 ? 0 : base_process_bytes + 256_KiB + random() % spread_bytes,
            .threads = static_cast<std::uint32_t>(1 + random() % 2),
            .speed = static_cast<double>(1 + random() % 4) / 2,
            .link_bytes_per_second = static_cast<double>(random() % 3) * 4e8};
  }
  problem.roles =
      random() % 2 == 0 ? all_working(problem.costs, problem.ranks) : any_working(problem.ranks);
  return problem;
}

TEST(Cuts, MatchBruteForceOnRandomCosts) {
  int fitting = 0;
  for (unsigned seed = 0; seed < 4000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    fitting += pose(random_costs(random), 700_MiB, random).expect_the_best() ? 1 : 0;
  }
  EXPECT_THAT(fitting, testing::AllOf(testing::Gt(1000), testing::Lt(3500)));
}

// Also checks the running sums against a plain count of each stage's distinct weights.
TEST(Cuts, MatchBruteForceOnRandomGraphs) {
  TemporaryFolder folder;
  int fitting = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Graph graph(
        prepare_model(read_stored_model(folder.write("model.onnx", RandomModel(seed, 7).bytes()))));
    const Sizes sizes =
        size_values(graph, choose_input_shapes(graph, {.dimensions = {{"rows", 1000}}}));
    const Costs costs = measure_costs(graph, sizes);
    fitting += pose(costs, 4_MiB, random).expect_the_best() ? 1 : 0;

    const Position begin = random() % graph.nodes().size();
    const Position end = begin + 1 + random() % (graph.nodes().size() - begin);
    std::uint64_t weight_bytes = 0;
    for (const ValueId id : graph.fixed_values_behind(begin, end))
      weight_bytes += graph[id].dense != nullptr ? sizes.bytes[id] : 0;
    EXPECT_EQ(StageTotals::over(costs, begin, end).weight_bytes, weight_bytes);
    EXPECT_THAT(sizes.unsized, testing::IsEmpty());
  }
  EXPECT_THAT(fitting, testing::AllOf(testing::Gt(10), testing::Lt(55)));
}

}  // namespace
}  // namespace stagepipe

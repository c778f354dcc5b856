#include "partitioner/fit_error.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/byte_size.h"
#include "base/printable.h"
#include "base/words.h"
#include "partitioner/advice.h"
#include "partitioner/roles.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_suggested_ranks = 256;

std::string describe_budgets(const std::vector<Resources>& ranks) {
  std::vector<std::string> budgets;
  budgets.reserve(ranks.size());
  for (const Resources& rank : ranks) {
    budgets.push_back(format_bytes(rank.budget_bytes) +
                      (rank.has_device()
                           ? fmt::format(" with {} on {}", format_bytes(rank.device.budget_bytes),
                                         rank.device.choice.text())
                           : ""));
  }
  const bool all_equal = std::ranges::count(budgets, budgets.front()) == std::ssize(budgets);
  return count_of(ranks.size(), "rank") + " of " + (all_equal ? budgets.front() : list(budgets));
}

// In MiB, for every device alike; nothing if it is the hosts' memory that is short.
std::optional<std::uint64_t> smallest_device_budget(const Costs& costs,
                                                    std::vector<Resources> ranks,
                                                    const std::vector<Role>& roles) {
  constexpr std::uint64_t most = 1ULL << 24U;
  const auto is_short = [&](std::uint64_t mebibytes) {
    for (Resources& rank : ranks) rank.device.budget_bytes = mebibytes * 1_MiB;
    return !fits(costs, ranks, roles);
  };
  if (costs.device_nodes.empty() || is_short(most)) return std::nullopt;
  return *std::ranges::partition_point(std::views::iota(1UL, most + 1), is_short);
}

std::uint64_t smallest_budget_that_fits(const Costs& costs, std::vector<Resources> ranks,
                                        const std::vector<Role>& roles) {
  for (Resources& rank : ranks) {
    if (rank.budget_bytes > 0) rank.budget_bytes = std::numeric_limits<std::uint64_t>::max();
    rank.device.budget_bytes = std::numeric_limits<std::uint64_t>::max();
  }
  const std::optional<Cuts> cuts = best_cuts(costs, ranks, roles, Balance::memory);
  return cuts ? bottleneck_of(costs, ranks, *cuts).bytes : 0;
}

// If more ranks like the largest were added.
std::optional<std::size_t> fewest_ranks_that_fit(const Costs& costs,
                                                 const std::vector<Resources>& ranks) {
  Resources added = std::ranges::max(ranks, {}, &Resources::budget_bytes);
  added.reserved_bytes = added.result_bytes = 0;
  const auto too_few = [&](std::size_t count) {
    std::vector<Resources> more = ranks;
    more.resize(count, added);
    if (count > 1) more.front().result_bytes = costs.cuts.back().bytes;
    return !fits(costs, more, any_working(more));
  };
  if (ranks.size() >= max_suggested_ranks || too_few(max_suggested_ranks)) return std::nullopt;
  const auto counts = std::views::iota(ranks.size(), max_suggested_ranks + 1);
  const std::size_t fewest = *std::ranges::partition_point(counts, too_few);
  return fewest > ranks.size() ? std::optional(fewest) : std::nullopt;
}

std::string describe_largest_value(const Graph& graph, const Sizes& sizes,
                                   std::uint64_t stage_bytes) {
  ValueId largest{};
  for (std::uint32_t index = 0; index < graph.values().size(); ++index) {
    if (sizes.bytes[ValueId{index}] > sizes.bytes[largest]) largest = ValueId{index};
  }
  if (sizes.bytes[largest] < stage_bytes / 10) return "";
  return fmt::format("; {} {} alone is {}", graph[largest].is_fixed() ? "weight" : "value",
                     quote(graph[largest].name), format_bytes(sizes.bytes[largest]));
}

}  // namespace

Error fit_error(const Graph& graph, const Sizes& sizes, const Costs& costs,
                const std::vector<Resources>& ranks, const std::vector<Role>& roles,
                std::size_t replicas) {
  // What is reserved is measured, and differs a little from start to start.
  const std::uint64_t slack = ranks.front().reserved_bytes > 0 ? 2_MiB : 0;
  const std::optional<std::uint64_t> on_device = smallest_device_budget(costs, ranks, roles);
  const std::uint64_t mebibytes =
      on_device ? *on_device
                : (smallest_budget_that_fits(costs, ranks, roles) + slack + 1_MiB - 1) / 1_MiB;
  std::vector<Resources> wary = ranks;
  wary.front().reserved_bytes += slack;
  const std::optional<std::size_t> rank_count = fewest_ranks_that_fit(costs, wary);
  return {
      ErrorKind::does_not_fit,
      fmt::format("{} does not fit on {}\n"
                  "  at best, the largest stage needs {} MiB{}\n"
                  "  it fits with {} {}MiB{}{}{}",
                  quote(graph.model().path.string()), describe_budgets(ranks), mebibytes,
                  describe_largest_value(graph, sizes, mebibytes * 1_MiB),
                  on_device ? "--device-memory" : "--memory", mebibytes,
                  rank_count ? fmt::format(", or on {} such ranks", *rank_count * replicas) : "",
                  sizes.unsized.empty() ? ""
                                        : "\n  some sizes depend on data, so real requests may "
                                          "need more; `run --input` shows their peak",
                  advise_fixing_a_flag(graph, costs)
                      .or_else([&] { return advise_less_state(costs); })
                      .transform([](const std::string& advice) { return "\n  " + advice; })
                      .value_or(""))};
}

}  // namespace stagepipe

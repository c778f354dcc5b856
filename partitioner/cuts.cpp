#include "partitioner/cuts.h"

#include <limits>
#include <ranges>

#include "partitioner/estimate.h"

// The bottleneck is found by bisection. Each trial asks which positions the first k ranks can reach
// within the limits, in one sweep a rank. A stage costs more with wider frames, so the latest start
// is not always the best; but a start is useless once a later one has frames no wider. The sweep
// therefore keeps only a short stack of starts, with frames that widen towards the top.
namespace stagepipe {
namespace {

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();
constexpr Bottleneck no_limits{.bytes = unlimited, .nanoseconds = unlimited};

// Where frames only widen, as when thousands of branches stay live, every start would be kept and
// the sweep's time would grow with the square. Past this many, the search is no longer exact.
constexpr std::size_t max_open_starts = 64;

// Keeps the narrowest and the latest, and drops the one that lies closest between two others.
void thin_out(std::vector<StageTotals>& open) {
  const auto span = [&](std::size_t index) {
    return open[index + 1].begin - open[index - 1].begin;
  };
  const std::size_t closest = std::ranges::min(std::views::iota(1UZ, open.size() - 1), {}, span);
  open.erase(open.begin() + static_cast<std::ptrdiff_t>(closest));
}

class Search {
 public:
  Search(const Costs& costs, const std::vector<Resources>& ranks, const std::vector<Role>& roles)
      : costs_(costs), ranks_(ranks), roles_(roles), left_(costs.cuts.size()) {
    for (Position position = costs.nodes.size(); position-- > 0;) {
      Bottleneck& left = left_[position] = left_[position + 1];
      const auto least = [&](const auto& measure) {
        return std::min(measure(costs.nodes[position]),
                        measure(costs.node(position, !costs.device_nodes.empty())));
      };
      left.nanoseconds += least([](const Costs::Node& node) { return node.nanoseconds; });
      left.bytes += least([](const Costs::Node& node) {
        std::uint64_t bytes = bytes_per_node;
        for (const Costs::HeldWeight& held_weight : node.held_weights)
          bytes += held_weight.first_from == 0 ? held_weight.held_bytes : 0;
        return bytes;
      });
    }
  }

  [[nodiscard]] std::optional<Cuts> within(const Bottleneck& limits) const {
    std::vector<Reach> reaches{{Arrival{}}};
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      reaches.push_back(sweep(rank, reaches.back(), limits));
      drop_hopeless(reaches.back(), rank + 1, limits);
      if (reaches.back().empty()) return std::nullopt;
    }
    if (reaches.back().back().end != costs_.nodes.size()) return std::nullopt;
    Cuts cuts(reaches.size(), costs_.nodes.size());
    for (std::size_t rank = ranks_.size(); rank > 0; --rank) {
      cuts[rank - 1] =
          std::ranges::lower_bound(reaches[rank], cuts[rank], {}, &Arrival::end)->begin;
    }
    return cuts;
  }

  // Lowers one of the limits as far as any cuts allow. `cuts` must be within them, and stays so.
  void tighten(std::uint64_t Bottleneck::* measure, Bottleneck& limits, Cuts& cuts) const {
    std::uint64_t lowest = 0;
    limits.*measure = bottleneck_of(costs_, ranks_, cuts).*measure;
    while (lowest < limits.*measure) {
      Bottleneck trial = limits;
      // A loose trial sweeps nearly every position for every rank, and one far too tight ends at
      // once. So the trials climb by quarters until they are near, and only then halve the range.
      trial.*measure = lowest + std::min((limits.*measure - lowest) / 2, lowest / 4);
      if (std::optional<Cuts> better = within(trial)) {
        cuts = *std::move(better);
        limits.*measure = bottleneck_of(costs_, ranks_, cuts).*measure;
      } else {
        lowest = trial.*measure + 1;
      }
    }
  }

 private:
  struct Arrival {
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
  };
  using Reach = std::vector<Arrival>;  // Where a rank's stage can end, in order, and from where.

  [[nodiscard]] std::uint64_t max_bytes(std::size_t rank, const Bottleneck& limits) const {
    return ranks_[rank].budget_bytes == 0 ? unlimited
                                          : std::min(limits.bytes, ranks_[rank].budget_bytes);
  }

  // Ends that leave more than the ranks from `first` on could do, even if cuts were free.
  void drop_hopeless(Reach& reach, std::size_t first, const Bottleneck& limits) const {
    double nanoseconds = 0;
    double bytes = 0;
    for (std::size_t rank = first; rank < ranks_.size(); ++rank) {
      if (roles_[rank] == Role::relay) continue;
      nanoseconds += (static_cast<double>(limits.nanoseconds) + 2) * ranks_[rank].pace();
      bytes += static_cast<double>(std::max(max_bytes(rank, limits), base_process_bytes) -
                                   base_process_bytes);
    }
    const auto is_hopeless = [&](const Arrival& arrival) {
      const Bottleneck& left = left_[arrival.end];
      return static_cast<double>(left.nanoseconds) > nanoseconds ||
             static_cast<double>(left.bytes) > bytes;
    };
    reach.erase(reach.begin(), std::ranges::partition_point(reach, is_hopeless));
    reach.shrink_to_fit();
  }

  [[nodiscard]] Reach sweep(std::size_t rank, const Reach& starts, const Bottleneck& limits) const {
    const auto allows = [&, bytes = max_bytes(rank, limits)](const StageTotals& totals,
                                                             std::uint64_t out_bytes) {
      const Estimate estimate =
          estimate_stage(totals, costs_.cuts[totals.begin].bytes, out_bytes, ranks_[rank]);
      return estimate.total_bytes <= bytes &&
             estimate.device_bytes <= std::min(limits.bytes, ranks_[rank].device.budget_bytes) &&
             estimate.nanoseconds() <= limits.nanoseconds;
    };
    Reach reach;
    std::vector<StageTotals> open;
    auto next_start = starts.begin();
    for (std::uint32_t position = next_start->end; !open.empty() || next_start != starts.end();
         ++position) {
      const Costs::Cut& cut = costs_.cuts[position];
      const bool is_start = next_start != starts.end() && next_start->end == position;
      const StageTotals empty{.begin = position, .on_device = ranks_[rank].has_device()};
      // The first that fits has the narrowest frames.
      const auto best = std::ranges::find_if(open, [&](const StageTotals& totals) {
        return cut.allowed && allows(totals, cut.bytes);
      });
      if (best != open.end()) {
        reach.push_back({static_cast<std::uint32_t>(best->begin), position});
      } else if (is_start && roles_[rank] != Role::work && allows(empty, cut.bytes)) {
        reach.push_back({position, position});
      }
      if (position == costs_.nodes.size()) break;
      if (is_start) ++next_start;
      if (is_start && roles_[rank] != Role::relay) {
        while (!open.empty() && costs_.cuts[open.back().begin].bytes >= cut.bytes) open.pop_back();
        if (open.size() == max_open_starts) thin_out(open);
        open.push_back(empty);
      }
      for (StageTotals& totals : open) totals.grow(costs_);
      std::erase_if(open, [&](const StageTotals& totals) { return !allows(totals, 0); });
    }
    return reach;
  }

  const Costs& costs_;
  const std::vector<Resources>& ranks_;
  const std::vector<Role>& roles_;
  std::vector<Bottleneck> left_;  // The least that the nodes from each position on cost together.
};

}  // namespace

std::optional<Cuts> best_cuts(const Costs& costs, const std::vector<Resources>& ranks,
                              const std::vector<Role>& roles, Balance balance) {
  const Search search(costs, ranks, roles);
  Bottleneck limits = no_limits;
  std::optional<Cuts> cuts = search.within(limits);
  if (!cuts) return std::nullopt;
  const bool by_time = balance == Balance::time;
  search.tighten(by_time ? &Bottleneck::nanoseconds : &Bottleneck::bytes, limits, *cuts);
  search.tighten(by_time ? &Bottleneck::bytes : &Bottleneck::nanoseconds, limits, *cuts);
  return cuts;
}

bool fits(const Costs& costs, const std::vector<Resources>& ranks, const std::vector<Role>& roles) {
  return Search(costs, ranks, roles).within(no_limits).has_value();
}

Bottleneck bottleneck_of(const Costs& costs, const std::vector<Resources>& ranks,
                         const Cuts& cuts) {
  Bottleneck worst;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const Estimate estimate = estimate_stage(
        costs, StageTotals::over(costs, cuts[rank], cuts[rank + 1], ranks[rank].has_device()),
        ranks[rank]);
    if (ranks[rank].budget_bytes > 0) worst.bytes = std::max(worst.bytes, estimate.largest_bytes());
    worst.nanoseconds = std::max(worst.nanoseconds, estimate.nanoseconds());
  }
  return worst;
}

bool is_clearly_better(const Bottleneck& one, const Bottleneck& other, Balance balance) {
  const auto measure = balance == Balance::time ? &Bottleneck::nanoseconds : &Bottleneck::bytes;
  return one.*measure + one.*measure / 20 < other.*measure;
}

}  // namespace stagepipe

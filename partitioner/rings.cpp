#include "partitioner/rings.h"

#include <map>

#include "base/error.h"
#include "base/words.h"
#include "partitioner/fit_error.h"
#include "partitioner/given_cuts.h"
#include "partitioner/roles.h"

namespace stagepipe {
namespace {

Costs forbidding(Costs costs, bool Costs::Cut::* trait) {
  for (Costs::Cut& cut : costs.cuts) cut.allowed = cut.allowed && !(cut.*trait);
  return costs;
}

std::vector<Resources> without_links(std::vector<Resources> ranks) {
  for (Resources& rank : ranks) rank.link_bytes_per_second = 0;
  return ranks;
}

class RingChooser {
 public:
  RingChooser(const Graph& graph, const Sizes& sizes, const Costs& costs,
              const std::vector<Resources>& ranks, const CutChoices& choices)
      : graph_(graph), sizes_(sizes), costs_(costs), ranks_(ranks), choices_(choices) {}

  std::vector<Ring> even_rings(std::size_t count) {
    if (count > ranks_.size())
      fail(ErrorKind::invalid, "--replicas {} needs that many ranks, and there are {}", count,
           ranks_.size());
    std::vector<Ring> rings;
    for (std::size_t first = 0; first < ranks_.size(); first += rings.back().ranks.size()) {
      const std::size_t left = count - rings.size();
      Ring& ring = rings.emplace_back(place(first, (ranks_.size() - first + left - 1) / left));
      ring.cuts = choices_.saved ? cuts_of_saved_plan(*choices_.saved, graph_, costs_, ring.ranks)
                                 : cuts_for(ring.ranks);
    }
    return rings;
  }

  [[nodiscard]] std::vector<Ring> saved_rings(const proto::Plan& plan) const {
    if (std::cmp_less(ranks_.size(), plan.stages_size())) {
      fail(ErrorKind::invalid, "the plan has {} stages, so it cannot run on {}", plan.stages_size(),
           count_of(ranks_.size(), "rank"));
    }
    std::vector<Ring> rings;
    std::size_t first = 0;
    const auto are_one_replica = [](const auto& one, const auto& next) {
      return one.replica() == next.replica();
    };
    for (const auto stages : plan.stages() | std::views::chunk_by(are_one_replica)) {
      proto::Plan part;
      part.mutable_stages()->Assign(stages.begin(), stages.end());
      if (stages.front().replica() >= 0) {
        Ring& ring = rings.emplace_back(place(first, part.stages_size()));
        ring.cuts = cuts_of_saved_plan(part, graph_, costs_, ring.ranks);
      }
      first += part.stages_size();
    }
    if (rings.empty()) fail(ErrorKind::invalid, "the plan gives no rank any work; plan again");
    return rings;
  }

  // The best for the first n ranks is the best for fewer, perhaps with one more ring. A ring of
  // over twice the ranks that it needs is never better than two.
  std::vector<Ring> fastest_rings() {
    struct Best {
      double rate = 0;
      std::size_t from = 0;
      bool is_ring = false;
    };
    std::vector<Best> best(ranks_.size() + 1);
    for (std::size_t first = 0; first < ranks_.size(); ++first) {
      if (best[first].rate >= best[first + 1].rate) best[first + 1] = {best[first].rate, first};
      for (std::size_t depth = 1, deepest = ranks_.size() - first; depth <= deepest; ++depth) {
        Ring ring = place(first, depth);
        if (!has_room(ring.ranks)) continue;
        deepest = std::min(deepest, 2 * depth);
        ring.cuts = cuts_for(ring.ranks);
        const double rate = best[first].rate + requests_per_second(costs_, ring);
        if (rate > best[first + depth].rate) best[first + depth] = {rate, first, true};
      }
    }
    std::vector<Ring> rings;
    for (std::size_t end = ranks_.size(); end > 0; end = best[end].from) {
      if (!best[end].is_ring) continue;
      Ring& ring = *rings.insert(rings.begin(), place(best[end].from, end - best[end].from));
      ring.cuts = cuts_for(ring.ranks);
    }
    return rings.empty() ? even_rings(1) : rings;
  }

 private:
  [[nodiscard]] Ring place(std::size_t first, std::size_t depth) const {
    Ring ring{first, std::span(ranks_).subspan(first, depth) | std::ranges::to<std::vector>()};
    if (first == 0 && depth == 1) ring.ranks.front().link_bytes_per_second = 0;
    return ring;
  }

  bool has_room(const std::vector<Resources>& ranks) {
    const auto [known, is_new] = has_room_.try_emplace(ranks);
    if (is_new) known->second = fits(costs_, ranks, any_working(ranks));
    return known->second;
  }

  const Cuts& cuts_for(const std::vector<Resources>& ranks) {
    Cuts& cuts = cuts_[ranks];
    if (!cuts.empty()) return cuts;
    if (std::ranges::any_of(costs_.cuts, &Costs::Cut::is_last_resort) &&
        choices_.cut_after.empty()) {
      const Costs narrow = forbidding(costs_, &Costs::Cut::is_last_resort);
      if (fits(narrow, ranks, all_working(narrow, ranks))) return cuts = choose_cuts(narrow, ranks);
    }
    return cuts = choose_cuts(costs_, ranks);
  }

  // The best cuts that part no fusion, unless others are clearly better.
  [[nodiscard]] Cuts choose_cuts(const Costs& costs, const std::vector<Resources>& ranks) const {
    std::vector<Role> roles = all_working(costs, ranks);
    if (choices_.cut_after.empty() && !fits(costs, ranks, roles)) roles = any_working(ranks);
    std::optional<Cuts> best = best_cuts(costs, ranks, roles, choices_.balance);
    if (!best)
      throw fit_error(graph_, sizes_, costs, ranks, roles, std::max(choices_.replicas, 1U));
    // Where a link is the bottleneck, many cuts tie; those that also balance computing are the
    // safest.
    if (std::vector<Resources> unlinked = without_links(ranks);
        choices_.balance == Balance::time && bottleneck_of(costs, unlinked, *best).nanoseconds <
                                                 bottleneck_of(costs, ranks, *best).nanoseconds) {
      const Cuts even = best_cuts(costs, unlinked, roles, Balance::time).value_or(*best);
      if (bottleneck_of(costs, ranks, even).nanoseconds <=
          bottleneck_of(costs, ranks, *best).nanoseconds)
        best = even;
    }
    if (std::ranges::none_of(*best, [&](Position cut) { return costs.cuts[cut].splits_fusion; }))
      return *best;
    const std::optional<Cuts> clean =
        best_cuts(forbidding(costs, &Costs::Cut::splits_fusion), ranks, roles, choices_.balance);
    const bool will_do =
        clean && !is_clearly_better(bottleneck_of(costs, ranks, *best),
                                    bottleneck_of(costs, ranks, *clean), choices_.balance);
    return will_do ? *clean : *best;
  }

  const Graph& graph_;
  const Sizes& sizes_;
  const Costs& costs_;
  const std::vector<Resources>& ranks_;
  const CutChoices& choices_;
  std::map<std::vector<Resources>, bool> has_room_;
  std::map<std::vector<Resources>, Cuts> cuts_;
};

}  // namespace

std::vector<Ring> choose_rings(const Graph& graph, const Sizes& sizes, const Costs& costs,
                               const std::vector<Resources>& ranks, const CutChoices& choices) {
  RingChooser chooser(graph, sizes, costs, ranks, choices);
  if (choices.saved && has_replicas(*choices.saved)) return chooser.saved_rings(*choices.saved);
  if (choices.replicas != CutChoices::automatic) return chooser.even_rings(choices.replicas);
  if (!choices.saved && choices.cut_after.empty()) return chooser.fastest_rings();
  const std::size_t depth =
      choices.saved ? choices.saved->stages_size() : choices.cut_after.size() + 1;
  return chooser.even_rings(std::max<std::size_t>(ranks.size() / depth, 1));
}

double requests_per_second(const Costs& costs, const Ring& ring) {
  return 1e9 / static_cast<double>(std::max<std::uint64_t>(
                   bottleneck_of(costs, ring.ranks, ring.cuts).nanoseconds, 1));
}

}  // namespace stagepipe

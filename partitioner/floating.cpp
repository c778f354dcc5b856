#include "partitioner/floating.h"

#include <cmath>
#include <ranges>
#include <set>

namespace stagepipe {
namespace {

// Of a neighbour's time. A third lets a rank make up for one at half its speed.
constexpr std::array reaches{0.4, 0.2, 0.1};

// Each segment packs its own weights, and a frame may come and go at any of its bounds.
void estimate_floating(const Costs& costs, const SegmentBounds& bounds, const Resources& rank,
                       proto::Plan::Stage& stage) {
  StageTotals totals = StageTotals::over(costs, bounds.front(), bounds.back());
  totals.held_bytes = 0;
  std::uint64_t in_bytes = 0;
  std::uint64_t out_bytes = 0;
  for (const auto [begin, end] : bounds | std::views::pairwise) {
    totals.held_bytes += StageTotals::over(costs, begin, end).held_bytes;
    in_bytes = std::max(in_bytes, costs.cuts[begin].bytes);
    out_bytes = std::max(out_bytes, costs.cuts[end].bytes);
  }
  const Estimate estimate = estimate_stage(totals, in_bytes, out_bytes, rank);
  stage.set_weight_bytes(totals.weight_bytes);
  stage.set_activation_bytes(totals.live_bytes);
  stage.set_load_bytes(totals.load_bytes);
  stage.set_frame_bytes(estimate.frame_bytes);
  stage.set_process_bytes(estimate.process_bytes);
  stage.set_estimated_bytes(estimate.total_bytes);
}

// The narrowest clean cut that lies about that share of a stage's time away from `cut`, towards the
// stage's other end. It stays short of the middle, which the other cut may reach.
std::optional<Position> cut_within(const Costs& costs, Position cut, Position other_end,
                                   double reach, std::uint64_t max_bytes) {
  const auto whole = static_cast<double>(
      StageTotals::over(costs, std::min(cut, other_end), std::max(cut, other_end)).nanoseconds);
  std::optional<Position> best;
  std::pair<std::uint64_t, double> best_score{max_bytes, 1};
  double share = 0;
  for (Position position = cut; position != other_end;) {
    share +=
        static_cast<double>(costs.nodes[other_end > cut ? position++ : --position].nanoseconds) /
        whole;
    if (share >= 1.24 * reach) break;
    const Costs::Cut& there = costs.cuts[position];
    const std::pair score{there.bytes, std::abs(share - reach)};
    if (share < 0.6 * reach || !there.allowed || there.splits_fusion || score > best_score)
      continue;
    best = position;
    best_score = score;
  }
  return best;
}

// Has one of a ring's stages take on some of a neighbour's nodes.
void reach_into(const Costs& costs, const Ring& ring, std::size_t taker, std::size_t giver,
                Partition& partition) {
  const std::size_t earlier = std::min(taker, giver);
  const Position cut = ring.cuts[earlier + 1];
  proto::Plan::Stage& sender =
      *partition.plan.mutable_stages(static_cast<int>(ring.first_rank + earlier));
  const double link = ring.ranks[earlier].link_bytes_per_second;
  const auto max_bytes = static_cast<std::uint64_t>(
      link > 0 ? link * std::max(sender.estimated_seconds(), sender.send_seconds()) + 1 : 1e18);
  SegmentBounds& own = partition.stages[ring.first_rank + taker];
  SegmentBounds& theirs = partition.stages[ring.first_rank + giver];
  proto::Plan::Stage& stage =
      *partition.plan.mutable_stages(static_cast<int>(ring.first_rank + taker));
  for (const double reach : reaches) {
    const std::optional<Position> far =
        cut_within(costs, cut, ring.cuts[giver > taker ? giver + 1 : giver], reach, max_bytes);
    if (!far) continue;
    std::set<Position> shared{*far};
    for (const Position bound : theirs) {
      if (std::min(cut, *far) < bound && bound < std::max(cut, *far)) shared.insert(bound);
    }
    const auto with_shared = [&](const SegmentBounds& bounds) {
      std::set<Position> all = shared;
      all.insert_range(bounds);
      return SegmentBounds(all.begin(), all.end());
    };
    proto::Plan::Stage& neighbour =
        *partition.plan.mutable_stages(static_cast<int>(ring.first_rank + giver));
    proto::Plan::Stage wider = stage;
    proto::Plan::Stage divided = neighbour;
    estimate_floating(costs, with_shared(own), ring.ranks[taker], wider);
    estimate_floating(costs, with_shared(theirs), ring.ranks[giver], divided);
    if (wider.estimated_bytes() > wider.budget_bytes() ||
        divided.estimated_bytes() > divided.budget_bytes())
      continue;
    stage = wider;
    neighbour = divided;
    own = with_shared(own);
    theirs = with_shared(theirs);
    if (*far < cut)
      sender.set_earliest_cut(static_cast<std::uint32_t>(*far));
    else
      sender.set_latest_cut(static_cast<std::uint32_t>(*far));
    return;
  }
}

}  // namespace

void let_cuts_float(const Costs& costs, const std::vector<Ring>& rings, Partition& partition) {
  for (const Ring& ring : rings) {
    const auto can_float = [&](std::size_t stage) {
      return ring.cuts[stage] < ring.cuts[stage + 1] && !ring.ranks[stage].has_device();
    };
    for (std::size_t earlier = 0; earlier + 1 < ring.ranks.size(); ++earlier) {
      const auto rank = static_cast<int>(ring.first_rank + earlier);
      proto::Plan::Stage& sender = *partition.plan.mutable_stages(rank);
      if (can_float(earlier) && can_float(earlier + 1)) {
        sender.set_earliest_cut(static_cast<std::uint32_t>(ring.cuts[earlier + 1]));
        sender.set_latest_cut(sender.earliest_cut());
        reach_into(costs, ring, earlier, earlier + 1, partition);
        reach_into(costs, ring, earlier + 1, earlier, partition);
      }
      if (sender.earliest_cut() < sender.latest_cut()) continue;
      sender.clear_earliest_cut();
      sender.clear_latest_cut();
      partition.warnings.push_back(fmt::format(
          "the cut after rank {} stays where it is: to float, it needs CPUs at work on both sides, "
          "other narrow cuts nearby, and room in their budgets",
          rank));
    }
  }
}

}  // namespace stagepipe

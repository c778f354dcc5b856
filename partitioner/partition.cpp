#include "partitioner/partition.h"

#include <algorithm>

#include "partitioner/advice.h"
#include "partitioner/estimate.h"
#include "partitioner/given_cuts.h"
#include "partitioner/misfit.h"
#include "partitioner/roles.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

proto::Plan::Stage describe_stage(const Graph& graph, const Costs& costs, const Tally& tally,
                                  const Resources& rank) {
  const Estimate estimate = estimate_stage(costs, tally, rank);
  proto::Plan::Stage stage;
  stage.set_node_count(static_cast<std::uint32_t>(tally.end - tally.begin));
  stage.set_weight_bytes(tally.weight_bytes);
  stage.set_activation_bytes(tally.live_bytes);
  stage.set_load_bytes(tally.load_bytes);
  stage.set_frame_bytes(estimate.frame_bytes);
  stage.set_process_bytes(estimate.process_bytes);
  stage.set_estimated_bytes(estimate.total_bytes);
  stage.set_budget_bytes(rank.budget_bytes);
  stage.set_send_bytes(costs.cuts[tally.end].bytes);
  stage.set_estimated_seconds(static_cast<double>(estimate.busy_nanoseconds) / 1e9);
  stage.set_send_seconds(static_cast<double>(estimate.send_nanoseconds) / 1e9);
  stage.set_threads(rank.threads);
  if (tally.end > tally.begin) {
    stage.set_first_node(printable(graph.nodes()[tally.begin].proto->name()));
    stage.set_last_node(printable(graph.nodes()[tally.end - 1].proto->name()));
  }
  return stage;
}

proto::Plan describe_model(const Graph& graph, const Sizes& sizes, Balance balance) {
  proto::Plan plan;
  plan.set_format_version(plan_format_version);
  plan.set_model(printable(graph.model().path.filename().string()));
  plan.set_model_fingerprint(format_fingerprint(graph.model().fingerprint));
  plan.set_balance(balance == Balance::time ? "time" : "memory");
  for (const ValueId id : graph.inputs()) {
    const auto shape = sizes.input_shapes.find(graph[id].name);
    if (shape == sizes.input_shapes.end()) continue;
    proto::Plan::Input& input = *plan.add_inputs();
    input.set_name(printable(graph[id].name));
    input.mutable_shape()->Assign(shape->second.begin(), shape->second.end());
  }
  for (const ValueId id : sizes.unsized) plan.add_unsized_values(printable(graph[id].name));
  return plan;
}

std::vector<std::string> find_warnings(const proto::Plan& plan, const Sizes& sizes) {
  std::vector<std::string> warnings;
  const auto is_spare = [](const proto::Plan::Stage& stage) {
    return stage.node_count() == 0 && stage.budget_bytes() > 0;
  };
  if (const auto spare = std::ranges::count_if(plan.stages(), is_spare); spare > 0) {
    warnings.push_back(fmt::format("{} of {} will only relay: there is no other cut that fits",
                                   spare, count_of(plan.stages_size(), "rank")));
  }
  if (!sizes.shapes_refused.empty()) {
    warnings.push_back(
        "the model does not take the planned input sizes; set them with --dim or --shape. " +
        sizes.shapes_refused);
  }
  if (!plan.unsized_values().empty()) {
    warnings.push_back(
        fmt::format("the estimate is partial: {} could not be sized, starting with {}",
                    count_of(plan.unsized_values_size(), "value"), quote(plan.unsized_values(0))));
  }
  return warnings;
}

// The best cuts that part no fusion, unless others are clearly better.
Cuts choose_cuts(const Graph& graph, const Sizes& sizes, const Costs& costs,
                 const std::vector<Resources>& ranks, const CutChoices& choices) {
  std::vector<Role> roles = all_working(costs, ranks);
  if (choices.cut_after.empty() && !fits(costs, ranks, roles)) roles = any_working(ranks);
  const std::optional<Cuts> best = best_cuts(costs, ranks, roles, choices.balance);
  if (!best) throw explain_misfit(graph, sizes, costs, ranks, roles);
  if (std::ranges::none_of(*best, [&](Position cut) { return costs.cuts[cut].parts_fusion; }))
    return *best;

  Costs fused = costs;
  for (Costs::Cut& cut : fused.cuts) cut.allowed = cut.allowed && !cut.parts_fusion;
  const std::optional<Cuts> clean = best_cuts(fused, ranks, roles, choices.balance);
  const bool will_do =
      clean && !is_clearly_better(bottleneck_of(costs, ranks, *best),
                                  bottleneck_of(costs, ranks, *clean), choices.balance);
  return will_do ? *clean : *best;
}

// Steps share nothing, not even a weight.
void pay_for_a_step_at_each_node(Costs& costs) {
  constexpr std::uint64_t bytes_per_step = 128_KiB;
  for (Costs::Node& node : costs.nodes) {
    node.ends_step = true;
    node.holdings.push_back({.held_bytes = bytes_per_step});
    for (Costs::Holding& holding : node.holdings) {
      if (holding.weight_bytes == 0) holding.first_from = 0;
    }
  }
}

StepBounds choose_steps(const Costs& costs, const Tally& stage) {
  StepBounds bounds{stage.begin};
  for (Position end = stage.begin + 1; end < stage.end; ++end) {
    if (costs.nodes[end - 1].ends_step && costs.cuts[end].allowed) bounds.push_back(end);
  }
  bounds.push_back(stage.end);
  return bounds;
}

}  // namespace

std::string format_fingerprint(std::uint64_t fingerprint) {
  return fmt::format("{:016x}", fingerprint);
}

Partition partition(const Graph& graph, const Sizes& sizes,
                    const std::vector<Resources>& given_ranks, const CutChoices& choices) {
  Costs costs = measure_costs(graph, sizes, choices.needs_known_ranks);
  if (choices.one_node_per_step) pay_for_a_step_at_each_node(costs);
  std::vector<Resources> ranks = given_ranks;
  if (ranks.size() > 1) ranks.front().result_bytes = costs.cuts.back().bytes;
  if (!choices.cut_after.empty()) allow_only_cuts_after(choices.cut_after, graph, ranks, costs);
  const Cuts cuts = choices.saved ? cuts_of_saved_plan(*choices.saved, graph, costs, ranks)
                                  : choose_cuts(graph, sizes, costs, ranks, choices);

  Partition result{.plan = describe_model(graph, sizes, choices.balance),
                   .bottleneck = bottleneck_of(costs, ranks, cuts)};
  proto::Plan& plan = result.plan;
  for (std::uint32_t rank = 0; rank < ranks.size(); ++rank) {
    const Tally tally = Tally::over(costs, cuts[rank], cuts[rank + 1]);
    proto::Plan::Stage& stage = *plan.add_stages() =
        describe_stage(graph, costs, tally, ranks[rank]);
    stage.set_rank(rank);
    if (stage.budget_bytes() > 0 && stage.estimated_bytes() > stage.budget_bytes()) {
      fail(ErrorKind::does_not_fit,
           "the plan's stage {} needs {}, and that rank has {}; raise --memory, or plan again",
           rank, format_bytes(stage.estimated_bytes()), format_bytes(stage.budget_bytes()));
    }
    plan.set_latency_seconds(plan.latency_seconds() + stage.estimated_seconds() +
                             stage.send_seconds());
    result.stages.push_back(choose_steps(costs, tally));
  }
  plan.set_requests_per_second(
      1e9 / static_cast<double>(std::max<std::uint64_t>(result.bottleneck.nanoseconds, 1)));
  if (choices.saved) {
    plan.set_model(choices.saved->model());
    plan.set_model_fingerprint(choices.saved->model_fingerprint());
    plan.set_split_weight_bytes(choices.saved->split_weight_bytes());
  }
  result.warnings = find_warnings(plan, sizes);
  if (const auto advice = advise_fixing_a_flag(graph, costs); advice && ranks.size() > 1)
    result.warnings.push_back(*advice);
  if (choices.balance == Balance::time) {
    if (const auto advice = advise_fewer_ranks(costs, ranks, cuts))
      result.warnings.push_back(*advice);
  }
  return result;
}

}  // namespace stagepipe

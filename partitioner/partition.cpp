#include "partitioner/partition.h"

#include <algorithm>
#include <set>

#include "partitioner/estimate.h"
#include "partitioner/misfit.h"
#include "partitioner/roles.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

constexpr std::uint32_t plan_format_version = 1;

Position position_after(const Graph& graph, const Costs& costs, const std::string& name) {
  const auto name_of_node = [](const Graph::Node& node) { return node.proto->name(); };
  const auto found = std::ranges::find(graph.nodes(), name, name_of_node);
  if (found == graph.nodes().end()) {
    fail(ErrorKind::invalid,
         "--cut-after: no node named {} lies between the model's inputs and outputs", quote(name));
  }
  const auto position = static_cast<Position>(found - graph.nodes().begin()) + 1;
  if (position == graph.nodes().size()) {
    fail(ErrorKind::invalid, "--cut-after: {} is the last node; name an earlier one", quote(name));
  }
  if (!costs.cuts[position].allowed) {
    fail(ErrorKind::invalid,
         "--cut-after: a cut after {} would split a quantised operator, or carry a value that is "
         "not a tensor; name another node",
         quote(name));
  }
  return position;
}

void allow_only_cuts_after(const std::vector<std::string>& names, const Graph& graph,
                           const std::vector<Resources>& ranks, Costs& costs) {
  std::set<Position> chosen;
  for (const std::string& name : names) chosen.insert(position_after(graph, costs, name));
  if (std::ranges::count(any_working(ranks), Role::either) <= std::ssize(chosen)) {
    fail(ErrorKind::invalid, "--cut-after makes {} stages, so it needs that many working ranks",
         chosen.size() + 1);
  }
  for (Position position = 1; position < costs.nodes.size(); ++position) {
    costs.cuts[position].allowed = chosen.contains(position);
  }
}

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
  stage.set_estimated_seconds(static_cast<double>(estimate.nanoseconds) / 1e9);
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
  plan.set_model_fingerprint(fmt::format("{:016x}", graph.model().fingerprint));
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

}  // namespace

Partition partition(const Graph& graph, const Sizes& sizes,
                    const std::vector<Resources>& given_ranks, const CutChoices& choices) {
  Costs costs = measure_costs(graph, sizes);
  std::vector<Resources> ranks = given_ranks;
  if (ranks.size() > 1) ranks.front().result_bytes = costs.cuts.back().bytes;
  if (!choices.cut_after.empty()) allow_only_cuts_after(choices.cut_after, graph, ranks, costs);

  std::vector<Role> roles = all_working(costs, ranks);
  if (choices.cut_after.empty() && !fits(costs, ranks, roles)) roles = any_working(ranks);
  const std::optional<Cuts> cuts = best_cuts(costs, ranks, roles, choices.balance);
  if (!cuts) throw explain_misfit(graph, sizes, costs, ranks, roles);

  Partition result{.plan = describe_model(graph, sizes, choices.balance)};
  for (std::uint32_t rank = 0; rank < ranks.size(); ++rank) {
    const Tally tally = Tally::over(costs, (*cuts)[rank], (*cuts)[rank + 1]);
    proto::Plan::Stage& stage = *result.plan.add_stages();
    stage = describe_stage(graph, costs, tally, ranks[rank]);
    stage.set_rank(rank);
    result.stages.push_back({tally.begin, tally.end});
  }
  result.warnings = find_warnings(result.plan, sizes);
  return result;
}

}  // namespace stagepipe

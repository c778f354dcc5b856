#include "partitioner/partition.h"

#include <algorithm>
#include <map>

#include "backend/device/providers.h"
#include "base/printable.h"
#include "base/words.h"
#include "partitioner/advice.h"
#include "partitioner/floating.h"
#include "partitioner/given_cuts.h"
#include "partitioner/rings.h"

namespace stagepipe {
namespace {

proto::Plan::Stage describe_stage(const Graph& graph, const Costs& costs, const StageTotals& totals,
                                  const Resources& rank) {
  const Estimate estimate = estimate_stage(costs, totals, rank);
  proto::Plan::Stage stage;
  stage.set_node_count(static_cast<std::uint32_t>(totals.end - totals.begin));
  stage.set_weight_bytes(totals.weight_bytes);
  stage.set_activation_bytes(totals.live_bytes);
  stage.set_load_bytes(totals.load_bytes);
  stage.set_frame_bytes(estimate.frame_bytes);
  stage.set_process_bytes(estimate.process_bytes);
  stage.set_estimated_bytes(estimate.total_bytes);
  stage.set_budget_bytes(rank.budget_bytes);
  stage.set_send_bytes(costs.cuts[totals.end].bytes);
  stage.set_estimated_seconds(static_cast<double>(estimate.busy_nanoseconds) / 1e9);
  stage.set_send_seconds(static_cast<double>(estimate.send_nanoseconds) / 1e9);
  stage.set_threads(rank.threads);
  stage.set_state_bytes(totals.state_bytes);
  stage.set_device(rank.device.choice.text());
  if (!rank.device.adapter.kind().empty())
    stage.set_device_name(describe_adapter(rank.device.adapter));
  stage.set_device_estimated_bytes(estimate.device_bytes);
  stage.set_device_budget_bytes(rank.device.budget_bytes);
  if (rank.device.adapter.shares_host_memory() && estimate.device_bytes > 0) {
    // Of what the host's budget has to spare, a third; the queue may take half, and the pool the
    // rest.
    const std::uint64_t spare =
        rank.budget_bytes - std::min(rank.budget_bytes, estimate.total_bytes);
    stage.set_device_budget_bytes(
        std::min(rank.device.budget_bytes, estimate.device_bytes + spare / 3));
  }
  stage.set_device_state_bytes(totals.device_state_bytes);
  std::multimap<std::uint64_t, std::string, std::greater<>> left_to_cpu;  // The slowest first.
  for (Position position = totals.begin; totals.on_device && position < totals.end; ++position) {
    if (const Costs::Node& node = costs.device_nodes[position]; node.is_left_to_cpu)
      left_to_cpu.emplace(node.nanoseconds, printable(graph.nodes()[position].proto->name()));
  }
  for (const std::string& name : left_to_cpu | std::views::values) stage.add_cpu_nodes(name);
  if (totals.end > totals.begin) {
    stage.set_first_node(printable(graph.nodes()[totals.begin].proto->name()));
    stage.set_last_node(printable(graph.nodes()[totals.end - 1].proto->name()));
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
    input.set_name(as_utf8(graph[id].name));
    input.mutable_shape()->Assign(shape->second.begin(), shape->second.end());
  }
  for (const ValueId id : sizes.unsized) plan.add_unsized_values(printable(graph[id].name));
  return plan;
}

std::vector<std::string> find_warnings(const proto::Plan& plan, const Sizes& sizes) {
  std::vector<std::string> warnings;
  const auto is_spare = [](const proto::Plan::Stage& stage) {
    return stage.node_count() == 0 && stage.budget_bytes() > 0 && stage.replica() >= 0;
  };
  if (const auto spare = std::ranges::count_if(plan.stages(), is_spare); spare > 0) {
    warnings.push_back(fmt::format("{} of {} will only relay: there is no other cut that fits",
                                   spare, count_of(plan.stages_size(), "rank")));
  }
  for (const proto::Plan::Stage& stage : plan.stages()) {
    if (stage.node_count() > 0 && std::cmp_equal(stage.cpu_nodes_size(), stage.node_count())) {
      warnings.push_back(
          fmt::format("rank {} computes on its CPU alone: {} takes none of its nodes", stage.rank(),
                      stage.device()));
    }
  }
  if (!sizes.shapes_refused.empty()) {
    warnings.push_back(
        "the model does not take the planned input sizes; set them with --dim or --shape. " +
        sizes.shapes_refused);
  }
  if (!plan.unsized_values().empty()) {
    warnings.push_back(
        fmt::format("the estimate is partial: {} could not be sized, starting with {}; `run "
                    "--input` shows the peak for real requests",
                    count_of(plan.unsized_values_size(), "value"), quote(plan.unsized_values(0))));
  }
  return warnings;
}

// Segments share nothing, not even a weight.
void pay_for_a_segment_at_each_node(std::vector<Costs::Node>& nodes) {
  constexpr std::uint64_t bytes_per_segment = 48_KiB;
  for (Costs::Node& node : nodes) {
    node.ends_segment = true;
    node.held_weights.push_back({.held_bytes = bytes_per_segment});
    for (Costs::HeldWeight& held_weight : node.held_weights) {
      if (held_weight.weight_bytes == 0) held_weight.first_from = 0;
    }
  }
}

SegmentBounds choose_segments(const Costs& costs, const StageTotals& stage) {
  SegmentBounds bounds{stage.begin};
  for (Position end = stage.begin + 1; end < stage.end; ++end) {
    if (costs.nodes[end - 1].ends_segment && costs.cuts[end].allowed) bounds.push_back(end);
  }
  bounds.push_back(stage.end);
  return bounds;
}

void add_stages(const Graph& graph, const Costs& costs, const std::vector<Resources>& ranks,
                const std::vector<Ring>& rings, Partition& result) {
  const auto idle_until = [&](std::size_t end) {
    while (result.stages.size() < end)
      add_stage(graph, costs, StageTotals(), ranks[result.stages.size()], -1, result);
  };
  double rate = 0;
  double fed_rate = 0;
  for (const auto& [replica, ring] : std::views::enumerate(rings)) {
    idle_until(ring.first_rank);
    for (std::size_t stage = 0; stage < ring.ranks.size(); ++stage) {
      add_stage(graph, costs,
                StageTotals::over(costs, ring.cuts[stage], ring.cuts[stage + 1],
                                  ring.ranks[stage].has_device()),
                ring.ranks[stage], static_cast<int>(replica), result);
    }
    (ring.first_rank == 0 ? rate : fed_rate) += requests_per_second(costs, ring);
  }
  idle_until(ranks.size());
  // The other replicas get their inputs over rank 0's link.
  if (const double link = ranks.front().link_bytes_per_second; link > 0) {
    fed_rate = std::min(fed_rate, link / static_cast<double>(costs.cuts.front().bytes + 1));
  }
  result.plan.set_requests_per_second(rate + fed_rate);
  result.bottleneck.nanoseconds = static_cast<std::uint64_t>(1e9 / (rate + fed_rate));
}

}  // namespace

std::string format_fingerprint(std::uint64_t fingerprint) {
  return fmt::format("{:016x}", fingerprint);
}

bool has_replicas(const proto::Plan& plan) {
  return std::ranges::any_of(plan.stages(),
                             [](const proto::Plan::Stage& stage) { return stage.replica() != 0; });
}

void add_stage(const Graph& graph, const Costs& costs, const StageTotals& totals,
               const Resources& rank, int replica, Partition& result) {
  proto::Plan::Stage& stage = *result.plan.add_stages() =
      describe_stage(graph, costs, totals, rank);
  stage.set_rank(static_cast<std::uint32_t>(result.stages.size()));
  stage.set_replica(replica);
  if (replica >= 0 && stage.budget_bytes() > 0 && stage.estimated_bytes() > stage.budget_bytes()) {
    fail(ErrorKind::does_not_fit,
         "the plan's stage {} needs {}, and that rank has {}; raise --memory, or plan again",
         stage.rank(), format_bytes(stage.estimated_bytes()), format_bytes(stage.budget_bytes()));
  }
  if (stage.device_estimated_bytes() > stage.device_budget_bytes()) {
    fail(ErrorKind::does_not_fit,
         "the plan's stage {} needs {} on its device, and has {}; raise --device-memory, or plan "
         "again",
         stage.rank(), format_bytes(stage.device_estimated_bytes()),
         format_bytes(stage.device_budget_bytes()));
  }
  if (replica == 0)
    result.plan.set_latency_seconds(result.plan.latency_seconds() + stage.estimated_seconds() +
                                    stage.send_seconds());
  if (stage.budget_bytes() > 0)
    result.bottleneck.bytes = std::max(
        {result.bottleneck.bytes, stage.estimated_bytes(), stage.device_estimated_bytes()});
  result.stages.push_back(choose_segments(costs, totals));
}

Partition partition(const Graph& graph, const Sizes& sizes, Costs costs,
                    const std::vector<Resources>& given_ranks, const CutChoices& choices) {
  if (choices.one_node_per_segment) {
    pay_for_a_segment_at_each_node(costs.nodes);
    pay_for_a_segment_at_each_node(costs.device_nodes);
  }
  std::vector<Resources> ranks = given_ranks;
  if (ranks.size() > 1)
    ranks.front().result_bytes = costs.cuts.back().bytes + costs.source_input_bytes;
  // With replicas, rank 0 takes in every microbatch of the window at once, lest one ring hold up
  // another.
  if (choices.replicas != 1 || (choices.saved && has_replicas(*choices.saved)))
    ranks.front().reserved_bytes += 4 * ranks.size() * costs.input_bytes();
  if (!choices.cut_after.empty()) allow_only_cuts_after(choices.cut_after, graph, ranks, costs);
  const std::vector<Ring> rings = choose_rings(graph, sizes, costs, ranks, choices);

  Partition result{.plan = describe_model(graph, sizes, choices.balance)};
  add_stages(graph, costs, ranks, rings, result);
  proto::Plan& plan = result.plan;
  plan.set_tensor_parallel(1);
  if (choices.saved) {
    plan.set_model(choices.saved->model());
    plan.set_model_fingerprint(choices.saved->model_fingerprint());
    plan.set_split_weight_bytes(choices.saved->split_weight_bytes());
  }
  result.warnings = find_warnings(plan, sizes);
  if (choices.floats) let_cuts_float(costs, rings, result);
  if (const auto advice = advise_fixing_a_flag(graph, costs); advice && ranks.size() > 1)
    result.warnings.push_back(*advice);
  if (choices.balance == Balance::time && !has_replicas(plan)) {
    if (const auto advice = advise_fewer_ranks(costs, ranks, rings.front().cuts))
      result.warnings.push_back(*advice);
  }
  return result;
}

}  // namespace stagepipe

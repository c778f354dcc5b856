#include "cli/terminal/tables.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include <fmt/format.h>

#include "base/printable.h"
#include "base/words.h"
#include "cli/terminal/columns.h"
#include "partitioner/planning/planning.h"
#include "proto/plan.pb.h"
#include "proto/profile.pb.h"
#include "proto/report.pb.h"
#include "tensor/value.h"

namespace stagepipe {
namespace {

std::string describe_end(const proto::Plan& plan, const proto::Plan::Stage& stage) {
  if (stage.replica() < 0) return "(idle)";
  const bool has_several_rings = std::ranges::any_of(
      plan.stages(), [](const proto::Plan::Stage& each) { return each.replica() > 0; });
  return (stage.node_count() > 0 ? stage.last_node() : "(only relays)") +
         (stage.latest_cut() > 0 ? fmt::format(" (floats from node {} to {})", stage.earliest_cut(),
                                               stage.latest_cut())
                                 : "") +
         (has_several_rings ? fmt::format(" (replica {})", stage.replica()) : "");
}

std::string format_budget(std::uint64_t bytes) { return bytes == 0 ? "-" : format_bytes(bytes); }

std::string on_devices(const std::vector<Row>& rows) {
  return rows.size() > 1 ? "\nOn devices:\n" + align(rows) : "";
}

std::string_view describe_rate(const proto::Plan& plan) {
  if (!plan.decoding().empty()) return "tokens a second with all sequences running, each step";
  return plan.max_batch() > 0 ? "rows a second, each microbatch" : "requests a second, each";
}

std::string compare_for_one_stream(const proto::Plan& plan) {
  const auto size = plan.tensor_parallel() > 1
                        ? plan.tensor_parallel()
                        : std::ranges::count(plan.stages(), 0, &proto::Plan::Stage::replica);
  return fmt::format(
      "One stream: {} a token in stages, and {} with --tensor-parallel {}; on these links, {} are "
      "faster.\n",
      format_seconds(plan.token_seconds_in_stages()),
      format_seconds(plan.token_seconds_in_groups()), size,
      plan.token_seconds_in_groups() < plan.token_seconds_in_stages() ? "groups" : "stages");
}

std::string format_ranks(const std::vector<proto::RankReport>& ranks) {
  std::vector<Row> rows{{"rank", "weights", "estimate", "peak", "now", "budget", "values peak",
                         "pool peak", "pool idle", "pool hits", "process"}};
  for (const proto::RankReport& rank : ranks) {
    const std::uint64_t hits = rank.pool().hits();
    rows.push_back(
        {std::to_string(rank.rank()), format_bytes(rank.weight_bytes()),
         format_bytes(rank.estimated_bytes()), format_bytes(rank.peak_rss_bytes()),
         format_bytes(rank.rss_bytes()), format_budget(rank.budget_bytes()),
         format_bytes(rank.value_map().peak_bytes()), format_bytes(rank.pool().peak_bytes()),
         format_bytes(rank.pool().idle_bytes()),
         fmt::format("{}%", 100 * hits / std::max<std::uint64_t>(hits + rank.pool().misses(), 1)),
         fmt::format("{} on {}", rank.pid(), printable(rank.host()))});
  }
  std::vector<Row> devices{{"rank", "estimate", "peak", "now", "budget", "copied", "device"}};
  for (const proto::RankReport& rank : ranks) {
    if (rank.device_budget_bytes() == 0) continue;
    devices.push_back({std::to_string(rank.rank()), format_bytes(rank.device_estimated_bytes()),
                       format_bytes(rank.device_peak_bytes()), format_bytes(rank.device_bytes()),
                       format_bytes(rank.device_budget_bytes()),
                       format_bytes(rank.device_copied_bytes()), rank.device_name()});
  }
  return align(rows) + on_devices(devices);
}

}  // namespace

std::string format_plan(const proto::Plan& plan) {
  std::string text = fmt::format("{} on {}, balanced by {}\n", plan.model(),
                                 count_of(plan.stages_size(), "rank"), plan.balance());
  const bool is_decoder = !plan.decoding().empty();
  if (is_decoder) {
    for (const std::string& line : describe_decoder_plan(plan)) text += "  " + line + "\n";
  }
  for (const std::string& line : describe_devices(plan)) text += "  " + line + "\n";
  const int max_inputs = is_decoder ? 0 : 6;
  for (const proto::Plan::Input& input : plan.inputs() | std::views::take(max_inputs)) {
    text += fmt::format("  planned for {} {}\n", input.name(),
                        format_shape({input.shape().begin(), input.shape().end()}));
  }
  if (!is_decoder && plan.inputs_size() > max_inputs)
    text += fmt::format("  and {} more\n", plan.inputs_size() - max_inputs);
  std::uint64_t state_bytes = 0;
  for (const proto::Plan::Stage& stage : plan.stages())
    state_bytes += stage.state_bytes() + stage.device_state_bytes();
  if (state_bytes > 0)
    text += fmt::format("  the estimates hold {} for the state of sequences\n",
                        format_bytes(state_bytes));
  std::vector<Row> rows{{"rank", "nodes", "weights", "activations", "estimate", "budget", "sends",
                         "time", "ends after"}};

  for (const proto::Plan::Stage& stage : plan.stages()) {
    rows.push_back({std::to_string(stage.rank()), std::to_string(stage.node_count()),
                    format_bytes(stage.weight_bytes()), format_bytes(stage.activation_bytes()),
                    format_bytes(stage.estimated_bytes()), format_budget(stage.budget_bytes()),
                    format_bytes(stage.send_bytes()),
                    format_seconds(std::max(stage.estimated_seconds(), stage.send_seconds())),
                    describe_end(plan, stage)});
  }
  std::vector<Row> devices{{"rank", "estimate", "budget", "device"}};
  for (const proto::Plan::Stage& stage : plan.stages()) {
    if (stage.device_budget_bytes() == 0) continue;
    devices.push_back({std::to_string(stage.rank()), format_bytes(stage.device_estimated_bytes()),
                       format_bytes(stage.device_budget_bytes()), stage.device()});
  }
  if (plan.split_weight_bytes() > 0)
    text += fmt::format("  matrices and tables of {} or more are split into blocks\n",
                        format_bytes(plan.split_weight_bytes()));
  text += "\n" + align(rows) + on_devices(devices) +
          fmt::format("\nIf no ranks share cores: about {:.1f} {} taking {}.\n",
                      plan.requests_per_second(), describe_rate(plan),
                      format_seconds(plan.latency_seconds()));
  if (is_decoder)
    text += fmt::format("Prompts alone: about {:.0f} tokens a second.\n",
                        plan.prompt_tokens_per_second());
  if (plan.token_seconds_in_groups() > 0) text += compare_for_one_stream(plan);
  if (plan.unsized_values().empty()) return text;
  return text + fmt::format("The estimate is partial. Sizes that depend on data: {}.\n",
                            list({plan.unsized_values().begin(), plan.unsized_values().end()}, 5));
}

std::string format_report(const proto::Report& report) {
  if (report.hosts().empty()) return format_ranks({report.ranks().begin(), report.ranks().end()});
  std::vector<Row> hosts{{"for all models", "claimed", "cores", "reserved", "host"}};
  for (const proto::Report::Host& host : report.hosts()) {
    hosts.push_back({format_bytes(host.memory_bytes()), format_bytes(host.claimed_bytes()),
                     std::to_string(host.cores()), std::to_string(host.reserved_cores()),
                     printable(host.name())});
  }
  std::string text = align(hosts);
  const auto are_one_job = [](const auto& one, const auto& next) {
    return one.rank() < next.rank();
  };
  for (const auto ranks : report.ranks() | std::views::chunk_by(are_one_job)) {
    text +=
        fmt::format("\n{}, version {}:\n{}", printable(ranks.front().model()),
                    printable(ranks.front().version()), format_ranks({ranks.begin(), ranks.end()}));
  }
  return text;
}

std::string format_profile(const proto::Profile& profile) {
  constexpr std::size_t max_nodes = 20;
  double total = 1e-12;

  for (const proto::Profile::Node& node : profile.nodes()) total += node.seconds();
  const auto share = [&](double seconds) { return fmt::format("{:.1f}%", 100 * seconds / total); };

  std::vector slowest(profile.nodes().begin(), profile.nodes().end());
  std::ranges::stable_sort(slowest, std::greater(), &proto::Profile::Node::seconds);
  std::vector<Row> nodes{{"rank", "device", "share", "each run", "operator", "output", "node"}};
  for (const proto::Profile::Node& node : slowest | std::views::take(max_nodes)) {
    const std::uint64_t runs = std::max<std::uint64_t>(node.runs(), 1);
    nodes.push_back({std::to_string(node.rank()), node.device(), share(node.seconds()),
                     format_seconds(node.seconds() / static_cast<double>(runs)), node.op_type(),
                     node.outputs().empty() ? "-"
                                            : format_shape({node.outputs(0).shape().begin(),
                                                            node.outputs(0).shape().end()}),
                     node.name()});
  }
  std::vector<Row> operators{{"nodes", "share", "in all", "operator"}};
  for (const proto::Profile::Operator& each : profile.operators()) {
    operators.push_back({std::to_string(each.node_count()), share(each.seconds()),
                         format_seconds(each.seconds()), each.op_type()});
  }
  return fmt::format("The slowest {} of {}:\n{}\n{}", nodes.size() - 1,
                     count_of(slowest.size(), "node"), align(nodes), align(operators));
}

}  // namespace stagepipe

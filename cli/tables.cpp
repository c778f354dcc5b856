#include "cli/tables.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include <fmt/format.h>

#include "proto/plan.pb.h"
#include "proto/profile.pb.h"
#include "proto/report.pb.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"
#include "runtime/value/value.h"

namespace stagepipe {
namespace {

using Row = std::vector<std::string>;

// Every column but the last holds numbers, and is aligned to the right.
std::string align(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size() - 1);
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      text += fmt::format("{:>{}}  ", row[column], widths[column]);
    }
    text += row.back() + "\n";
  }
  return text;
}

std::string format_seconds(double seconds) {
  if (seconds >= 1) return fmt::format("{:.1f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.1f} ms", seconds * 1e3)
                         : fmt::format("{:.0f} us", seconds * 1e6);
}

std::string format_budget(std::uint64_t bytes) { return bytes == 0 ? "-" : format_bytes(bytes); }

}  // namespace

std::string format_plan(const proto::Plan& plan) {
  std::string text = fmt::format("{} on {}, balanced by {}\n", plan.model(),
                                 count_of(plan.stages_size(), "rank"), plan.balance());
  for (const proto::Plan::Input& input : plan.inputs()) {
    text += fmt::format("  planned for {} {}\n", input.name(),
                        format_shape({input.shape().begin(), input.shape().end()}));
  }
  std::vector<Row> rows{{"rank", "nodes", "weights", "activations", "estimate", "budget", "sends",
                         "time", "ends after"}};

  for (const proto::Plan::Stage& stage : plan.stages()) {
    rows.push_back({std::to_string(stage.rank()), std::to_string(stage.node_count()),
                    format_bytes(stage.weight_bytes()), format_bytes(stage.activation_bytes()),
                    format_bytes(stage.estimated_bytes()), format_budget(stage.budget_bytes()),
                    format_bytes(stage.send_bytes()),
                    format_seconds(std::max(stage.estimated_seconds(), stage.send_seconds())),
                    stage.node_count() > 0 ? stage.last_node() : "(only relays)"});
  }
  if (plan.split_weight_bytes() > 0)
    text += fmt::format("  matrices and tables of {} or more are split into blocks\n",
                        format_bytes(plan.split_weight_bytes()));
  text +=
      "\n" + align(rows) +
      fmt::format("\nIf no ranks share cores: about {:.1f} requests a second, each taking {}.\n",
                  plan.requests_per_second(), format_seconds(plan.latency_seconds()));
  if (plan.unsized_values().empty()) return text;
  return text + fmt::format("The estimate is partial. Sizes that depend on data: {}.\n",
                            list({plan.unsized_values().begin(), plan.unsized_values().end()}, 5));
}

std::string format_report(const proto::Report& report) {
  std::vector<Row> rows{{"rank", "weights", "estimate", "peak", "now", "budget", "values peak",
                         "pool peak", "pool idle", "pool hits", "process"}};
  for (const proto::RankReport& rank : report.ranks()) {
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
  return align(rows);
}

std::string format_profile(const proto::Profile& profile) {
  constexpr std::size_t max_nodes = 20;
  double total = 1e-12;

  for (const proto::Profile::Node& node : profile.nodes()) total += node.seconds();
  const auto share = [&](double seconds) { return fmt::format("{:.1f}%", 100 * seconds / total); };

  std::vector slowest(profile.nodes().begin(), profile.nodes().end());
  std::ranges::stable_sort(slowest, std::greater(), &proto::Profile::Node::seconds);
  std::vector<Row> nodes{{"rank", "share", "each run", "operator", "output", "node"}};
  for (const proto::Profile::Node& node : slowest | std::views::take(max_nodes)) {
    const std::uint64_t runs = std::max<std::uint64_t>(node.runs(), 1);
    nodes.push_back({std::to_string(node.rank()), share(node.seconds()),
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

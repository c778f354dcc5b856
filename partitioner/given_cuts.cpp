#include "partitioner/given_cuts.h"

#include <algorithm>
#include <set>

#include "base/printable.h"
#include "base/words.h"
#include "partitioner/roles.h"

namespace stagepipe {
namespace {

Position position_after(const Graph& graph, const Costs& costs, const std::string& name) {
  const auto name_of_node = [](const Graph::Node& node) { return node.proto->name(); };
  const auto found = std::ranges::find(graph.nodes(), name, name_of_node);
  if (found == graph.nodes().end()) {
    fail(ErrorKind::invalid,
         "--cut-after: no node named {} lies between the model's inputs and outputs; `stagepipe "
         "inspect --dot` shows the names",
         quote(name));
  }
  const auto position = static_cast<Position>(found - graph.nodes().begin()) + 1;
  if (position == graph.nodes().size()) {
    fail(ErrorKind::invalid, "--cut-after: {} is the last node; name an earlier one", quote(name));
  }
  if (!costs.cuts[position].allowed) {
    fail(ErrorKind::invalid,
         "--cut-after: a cut after {} would change how a quantised or 16-bit value is rounded, or "
         "carry a sequence's "
         "state or a value that is not a tensor; name another node",
         quote(name));
  }
  return position;
}

}  // namespace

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

Cuts cuts_of_saved_plan(const proto::Plan& plan, const Graph& graph, const Costs& costs,
                        const std::vector<Resources>& ranks) {
  if (std::cmp_less(ranks.size(), plan.stages_size())) {
    fail(ErrorKind::invalid, "the plan has {} stages, so it cannot run on {}", plan.stages_size(),
         count_of(ranks.size(), "rank"));
  }
  const auto fail_mismatch = [] {
    fail(ErrorKind::invalid, "the plan's stages do not match the model's nodes; plan again");
  };
  Cuts cuts{0};
  for (const proto::Plan::Stage& stage : plan.stages()) {
    const Position end = cuts.back() + stage.node_count();
    if (end > graph.nodes().size()) fail_mismatch();
    if (end > cuts.back() && printable(graph.nodes()[end - 1].proto->name()) != stage.last_node())
      fail_mismatch();
    if (end > cuts.back() && ranks[cuts.size() - 1].budget_bytes == 0) {
      fail(ErrorKind::invalid, "the plan gives rank {} work, so its --memory cannot be 0",
           cuts.size() - 1);
    }
    cuts.push_back(end);
  }
  if (cuts.back() != graph.nodes().size()) fail_mismatch();
  // The release that made the plan may have taken a cut that changes the answer.
  for (Position& cut : cuts) {
    while (cut > 0 && cut < graph.nodes().size() && !costs.cuts[cut].allowed) ++cut;
  }
  cuts.resize(ranks.size() + 1, cuts.back());
  return cuts;
}

}  // namespace stagepipe

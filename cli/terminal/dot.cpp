#include "cli/terminal/dot.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/dot_label.h"
#include "base/printable.h"
#include "base/words.h"
#include "graph/liveness.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_boxes = 10;

std::string describe_nodes(std::span<const Graph::Node> nodes) {
  if (nodes.empty()) return dot_label({"only relays"});
  if (nodes.size() == 1)
    return dot_label({nodes.front().proto->op_type(), nodes.front().proto->name()});
  std::map<std::string, int> counts;
  for (const Graph::Node& node : nodes) ++counts[node.proto->op_type()];
  std::multimap<int, std::string, std::greater<>> commonest;
  for (const auto& [op_type, count] : counts) commonest.emplace(count, op_type);
  std::vector<std::string> parts;
  for (const auto& [count, op_type] : commonest)
    parts.push_back(fmt::format("{} {}", count, op_type));
  parts.resize(std::min<std::size_t>(parts.size(), 3));
  return dot_label(
      {fmt::format("{} nodes: {}", nodes.size(), list(parts)), "to " + nodes.back().proto->name()});
}

std::string describe_cut(const SizedModel& model, const Liveness& liveness, Position position) {
  constexpr std::size_t max_names = 3;
  std::vector<ValueId> live = liveness.live_at(position);
  std::erase_if(live, [&](ValueId id) { return model.graph[id].is_fixed(); });
  std::ranges::stable_sort(live, std::greater(), [&](ValueId id) { return model.sizes.bytes[id]; });
  std::uint64_t bytes = 0;
  std::vector<std::string> lines(1);
  for (const ValueId id : live) {
    bytes += model.sizes.bytes[id];
    if (lines.size() <= max_names) lines.push_back(model.graph[id].name);
  }
  lines.front() = fmt::format("{} in {}", format_bytes(bytes), count_of(live.size(), "value"));
  return dot_label(lines);
}

// Returns the number of boxes, which are named s<rank>_<number>.
std::size_t draw_stage(const Graph& graph, const proto::Plan::Stage& stage, Position begin,
                       std::string& dot) {
  const std::size_t per_box =
      std::max<std::size_t>((stage.node_count() + max_boxes - 1) / max_boxes, 1);
  const std::size_t boxes = std::max<std::size_t>((stage.node_count() + per_box - 1) / per_box, 1);
  dot += fmt::format("  subgraph cluster_{} {{\n    {};\n", stage.rank(),
                     dot_label({fmt::format("rank {}: {}, {} of weights", stage.rank(),
                                            count_of(stage.node_count(), "node"),
                                            format_bytes(stage.weight_bytes()))}));
  for (std::size_t box = 0; box < boxes; ++box) {
    const auto nodes =
        std::span(graph.nodes())
            .subspan(begin + box * per_box, std::min(per_box, stage.node_count() - box * per_box));
    dot += fmt::format("    s{}_{} [{}];\n", stage.rank(), box, describe_nodes(nodes));
    std::set<std::size_t> sources;
    for (const Graph::Node& node : nodes) {
      for (const ValueId id : node.reads) {
        if (graph[id].origin == Graph::Origin::computed && graph[id].producer >= begin)
          sources.insert((graph[id].producer - begin) / per_box);
      }
    }
    sources.erase(box);
    for (const std::size_t source : sources)
      dot += fmt::format("    s{0}_{1} -> s{0}_{2};\n", stage.rank(), source, box);
  }
  dot += "  }\n";
  return boxes;
}

}  // namespace

std::string draw_plan(const SizedModel& model, const Partition& partition) {
  const Liveness liveness(model.graph);
  std::string dot =
      "digraph plan {\n  compound=true; labeljust=l; style=rounded; fontname=Helvetica;\n"
      "  node [shape=box, fontname=Helvetica]; edge [fontname=Helvetica];\n"
      "  request [shape=ellipse]; answer [shape=ellipse];\n";
  std::string previous = "request";
  std::string tail;
  Position end = 0;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    if (stage.replica() != 0 || stage.member() > 0) continue;  // The others are copies.
    const Position begin = std::exchange(end, end + stage.node_count());
    const std::size_t boxes = draw_stage(model.graph, stage, begin, dot);
    dot += fmt::format("  {0} -> s{1}_0 [penwidth=2, minlen=2, {2}lhead=cluster_{1}, {3}];\n",
                       previous, stage.rank(), tail, describe_cut(model, liveness, begin));
    previous = fmt::format("s{}_{}", stage.rank(), boxes - 1);
    tail = fmt::format("ltail=cluster_{}, ", stage.rank());
  }
  return dot + fmt::format("  {} -> answer [penwidth=2, minlen=2, {}{}];\n}}\n", previous, tail,
                           describe_cut(model, liveness, model.graph.nodes().size()));
}

}  // namespace stagepipe

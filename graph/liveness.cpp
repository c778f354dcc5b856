#include "graph/liveness.h"

#include <numeric>

namespace stagepipe {

Liveness::Liveness(const Graph& graph)
    : position_count_(graph.nodes().size() + 1),
      value_count_(graph.values().size()),
      spans_(graph) {
  for (const ValueId id : graph.inputs()) spans_[id].end = 1;
  for (const auto& [name, declared] : graph.model().overridable) spans_[graph.id_of(name)].end = 1;
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    const Graph::Node& node = graph.nodes()[position];
    for (const ValueId id : node.reads) {
      if (!graph[id].is_fixed() || graph[id].overridable) spans_[id].end = position + 1;
    }
    for (const ValueId id : node.outputs) spans_[id].first = position + 1;
  }
  for (const Graph::Output& output : graph.outputs()) spans_[output.id].end = position_count_;
}

bool Liveness::is_live(ValueId id, Position position) const {
  return spans_[id].first <= position && position < spans_[id].end;
}

std::vector<ValueId> Liveness::live_at(Position position) const {
  std::vector<ValueId> live;
  for (std::uint32_t index = 0; index < value_count_; ++index) {
    if (is_live(ValueId{index}, position)) live.push_back(ValueId{index});
  }
  return live;
}

std::vector<std::uint64_t> Liveness::sum_at_positions(const Measure& measure) const {
  std::vector<std::uint64_t> changes(position_count_ + 1);
  for (std::uint32_t index = 0; index < value_count_; ++index) {
    const Span& span = spans_[ValueId{index}];
    if (span.end <= span.first) continue;
    const std::uint64_t amount = measure(ValueId{index});
    changes[span.first] += amount;
    changes[span.end] -= amount;
  }
  changes.pop_back();
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

}  // namespace stagepipe

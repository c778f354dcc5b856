#include "graph/passes/phases/interleaving.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "graph/kinds/packed.h"
#include "graph/liveness.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

struct NodeOrder {
  double progress = 2;      // Through its phase's weights, by the end of its sublayer.
  bool is_decoder = false;  // The logits come last, where tokens are picked.
  Position position = 0;

  auto operator<=>(const NodeOrder&) const = default;
};

// How many values that depend on the contents of `input` are on their way, at each position.
std::vector<std::uint64_t> count_streams(const Graph& graph, const std::string& input) {
  PerValue<std::uint64_t> depends(graph);
  for (const ValueId id : graph.inputs()) depends[id] = graph[id].name == input ? 1 : 0;
  for (const Graph::Node& node : graph.nodes()) {
    if (is_standard(*node.proto, "Shape") ||
        std::ranges::none_of(node.reads, [&](ValueId id) { return depends[id] != 0; }))
      continue;
    for (const ValueId id : node.outputs) depends[id] = 1;
  }
  for (const ValueId id : graph.inputs()) depends[id] = 0;
  for (const Graph::Output& output : graph.outputs()) depends[output.id] = 0;
  return Liveness(graph).sum_at_positions([&](ValueId id) { return depends[id]; });
}

// A sublayer ends where only the hidden state goes on.
void order_by_progress(const Graph& graph, Phase phase, const std::string& input,
                       std::vector<NodeOrder>& orders) {
  const std::vector<std::uint64_t> streams = count_streams(graph, input);
  std::vector<std::pair<Position, double>> bytes_so_far;
  double bytes = 0;
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    const Graph::Node& node = graph.nodes()[position];
    if (node.phase != phase) continue;
    for (const ValueId id : graph.fixed_values_behind(position, position + 1)) {
      if (graph[id].dense != nullptr && !node.proto->op_type().starts_with("Gather"))
        bytes += static_cast<double>(weight_bytes(*graph[id].dense));
    }
    bytes_so_far.emplace_back(position, bytes);
  }
  double progress = 1;
  for (const auto& [position, so_far] : bytes_so_far | std::views::reverse) {
    if (streams[position + 1] <= 1) progress = (so_far + 1) / (bytes + 1);
    orders[position] = {progress, phase == Phase::decoder, position};
  }
}

// Each gets the order of the first decoder's node that needs it.
void order_cross_nodes(const Graph& graph, std::vector<NodeOrder>& orders) {
  std::map<std::string, NodeOrder> by_value;
  std::map<std::int64_t, NodeOrder> by_source;
  for (const auto& [node, order] : std::views::zip(graph.nodes(), orders)) {
    if (node.phase != Phase::decoder) continue;
    by_source.emplace(source_number(*node.proto), order);
    for (const ValueId id : node.reads) by_value.emplace(source_output_for(graph[id].name), order);
  }
  for (auto [node, order] : std::views::zip(graph.nodes(), orders) | std::views::reverse) {
    if (node.phase != Phase::cross) continue;
    order = is_source_store(*node.proto) ? by_source[source_number(*node.proto)] : NodeOrder();
    for (const ValueId id : node.outputs) order = std::min(order, by_value[graph[id].name]);
    for (const ValueId id : node.reads)
      by_value[graph[id].name] = std::min(by_value[graph[id].name], order);
  }
}

}  // namespace

Model interleave_phases(const Model& model, const Decoder& decoder) {
  const Graph graph(model);
  const auto is_input = [&](const std::string& name) {
    return std::ranges::contains(model.proto.graph().input(), name, &onnx::ValueInfoProto::name);
  };
  std::vector<NodeOrder> orders(graph.nodes().size());
  order_by_progress(graph, Phase::decoder,
                    is_input(PackedInput::tokens) ? PackedInput::tokens : decoder.config.tokens,
                    orders);
  order_by_progress(
      graph, Phase::encoder,
      is_input(SourceEncoder::tokens) ? SourceEncoder::tokens : SourceEncoder::features, orders);
  order_cross_nodes(graph, orders);

  auto positions = std::views::iota(0UZ, orders.size()) | std::ranges::to<std::vector>();
  std::ranges::stable_sort(positions, {}, [&](Position position) {
    return std::pair(orders[position], graph.nodes()[position].phase != Phase::cross);
  });
  Model result = model;
  onnx::GraphProto& sorted = *result.proto.mutable_graph();
  sorted.clear_node();
  for (const Graph::Node& node : graph.constant_nodes()) *sorted.add_node() = *node.proto;
  for (const Position position : positions) *sorted.add_node() = *graph.nodes()[position].proto;
  return result;
}

}  // namespace stagepipe

#include "partitioner/costs.h"

#include <algorithm>
#include <array>

#include "partitioner/operator_time.h"
#include "runtime/graph/liveness.h"
#include "runtime/model/external_data.h"
#include "runtime/model/walk.h"

namespace stagepipe {
namespace {

// Values that must stay between the nodes that make and read them.
PerValue<std::uint64_t> find_tied_values(const Graph& graph, const Sizes& sizes,
                                         bool needs_known_ranks) {
  PerValue<std::uint64_t> tied(graph);
  PerValue<std::uint8_t> is_output(graph);
  for (const Graph::Output& output : graph.outputs()) is_output[output.id] = 1;
  for (const Graph::Node& node : graph.nodes()) {
    for (const ValueId id : node.reads) {
      if (graph[id].origin != Graph::Origin::computed) continue;
      const bool is_quantised =
          node.proto->op_type() == "QuantizeLinear" ||
          graph.nodes()[graph[id].producer].proto->op_type() == "DequantizeLinear";
      const ValueType& type = sizes.types[id];
      if (!type.is_tensor() || (needs_known_ranks && !type.dimensions) ||
          (is_quantised && is_output[id] == 0))
        tied[id] = 1;
    }
  }
  return tied;
}

// Fusions join a cheap node to the one that feeds it: a bias, an activation, a norm's parts.
bool parts_fusion(const Graph& graph, Position position) {
  constexpr std::array followers{"Add",
                                 "Sub",
                                 "Mul",
                                 "Div",
                                 "Pow",
                                 "Sqrt",
                                 "Erf",
                                 "Tanh",
                                 "Relu",
                                 "LeakyRelu",
                                 "Clip",
                                 "Sigmoid",
                                 "HardSigmoid",
                                 "Gelu",
                                 "Cast",
                                 "ReduceMean",
                                 "BatchNormalization",
                                 "LayerNormalization",
                                 "MatMulInteger"};
  if (position == graph.nodes().size()) return false;
  const Graph::Node& node = graph.nodes()[position];
  return std::ranges::contains(followers, node.proto->op_type()) &&
         std::ranges::any_of(node.reads, [&](ValueId id) {
           return graph[id].origin == Graph::Origin::computed && graph[id].producer + 1 == position;
         });
}

std::vector<Costs::Cut> measure_cuts(const Graph& graph, const Sizes& sizes,
                                     bool needs_known_ranks) {
  const Liveness liveness(graph);
  const PerValue<std::uint64_t> tied = find_tied_values(graph, sizes, needs_known_ranks);
  const auto tied_counts = liveness.sum_at_positions([&](ValueId id) { return tied[id]; });
  std::vector<Costs::Cut> cuts;
  for (const std::uint64_t bytes : liveness.sum_at_positions(
           [&](ValueId id) { return graph[id].is_fixed() ? 0 : sizes.bytes[id]; })) {
    cuts.push_back({.allowed = tied_counts[cuts.size()] == 0,
                    .bytes = bytes,
                    .parts_fusion = parts_fusion(graph, cuts.size())});
  }
  cuts.back().allowed = true;
  return cuts;
}

const onnx::NodeProto* constant_producer(const Graph& graph, ValueId id) {
  return graph[id].origin == Graph::Origin::constant
             ? graph.constant_nodes()[graph[id].producer].proto
             : nullptr;
}

// ONNX Runtime keeps a quantised weight as it is, and expands it for each run.
bool is_dequantised(const Graph& graph, ValueId id) {
  const onnx::NodeProto* producer = constant_producer(graph, id);
  return producer != nullptr && producer->op_type() == "DequantizeLinear";
}

// It computes the other constants as it loads, and lets go of sources that nothing else reads.
// This is what each adds to the memory that those took.
PerValue<std::uint64_t> measure_constants(const Graph& graph, const Sizes& sizes) {
  PerValue<std::size_t> readers(graph);
  for (const auto* nodes : {&graph.nodes(), &graph.constant_nodes()}) {
    for (const Graph::Node& node : *nodes) {
      for (const ValueId id : node.reads) ++readers[id];
    }
  }
  PerValue<std::uint64_t> added(graph);
  for (const Graph::Node& node : graph.constant_nodes()) {
    std::uint64_t freed = 0;
    for (const ValueId id : node.reads) {
      if (readers[id] == 1 && !is_dequantised(graph, id)) freed += sizes.bytes[id];
    }
    for (const ValueId id : node.outputs) {
      if (is_standard(*node.proto, "Identity") || is_dequantised(graph, id)) continue;
      added[id] = sizes.bytes[id] - std::min(sizes.bytes[id], std::exchange(freed, 0));
    }
  }
  return added;
}

// Tables are read where they lie. Any other weight may be copied into the layout its kernel wants.
bool repacks_weights(const onnx::NodeProto& node) {
  return !node.op_type().starts_with("Gather") && node.op_type() != "EmbedLayerNormalization";
}

}  // namespace

Costs measure_costs(const Graph& graph, const Sizes& sizes, bool needs_known_ranks) {
  Costs costs{.cuts = measure_cuts(graph, sizes, needs_known_ranks)};
  const PerValue<std::uint64_t> constant_bytes = measure_constants(graph, sizes);
  PerValue<Position> first_from(graph);
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    const Graph::Node& node = graph.nodes()[position];
    Costs::Node cost{.nanoseconds = estimate_nanoseconds(graph, sizes, node),
                     .live_bytes = costs.cuts[position].bytes};
    for (const ValueId id : node.outputs) cost.live_bytes += sizes.bytes[id];
    for (const ValueId id : graph.fixed_values_behind(position, position + 1)) {
      const std::uint64_t bytes = sizes.bytes[id];
      cost.holdings.push_back(
          {.weight_bytes = graph[id].origin == Graph::Origin::weight ? bytes : 0,
           .constant_bytes = constant_bytes[id],
           .first_from = std::exchange(first_from[id], position + 1)});
      if (graph[id].dense != nullptr &&
          external_range(*graph[id].dense).value_or(ExternalRange()).stride > 0) {
        cost.ends_step = true;
        cost.load_bytes = std::max(cost.load_bytes, 3 * bytes);  // Read, serialised and parsed.
      }
      // These are expanded to fp32 for each run.
      if (is_dequantised(graph, id)) cost.live_bytes += bytes;
      if (sizes.types[id].element == DataType::fp16 && repacks_weights(*node.proto))
        cost.live_bytes += 2 * bytes;
      if (repacks_weights(*node.proto)) cost.load_bytes = std::max(cost.load_bytes, bytes);
    }
    if (const std::uint64_t bytes = inner_weight_bytes(*node.proto); bytes > 0) {
      cost.holdings.push_back({.weight_bytes = bytes});
      cost.load_bytes = std::max(cost.load_bytes, bytes);
    }
    costs.nodes.push_back(std::move(cost));
  }
  return costs;
}

}  // namespace stagepipe

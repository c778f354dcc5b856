#include "partitioner/costs.h"

#include <algorithm>
#include <array>

#include "backend/kernel_nodes.h"
#include "graph/arithmetic.h"
#include "graph/liveness.h"
#include "graph/segments.h"
#include "model/external_data.h"
#include "model/walk.h"
#include "partitioner/operator_time.h"
#include "partitioner/scratch.h"

namespace stagepipe {
namespace {

std::vector<Costs::Cut> measure_cuts(const Graph& graph, const Sizes& sizes,
                                     bool needs_axis_counts) {
  const Liveness liveness(graph);
  const std::vector<bool> allowed = possible_bounds(graph, sizes, needs_axis_counts);
  // A Conv also takes in an Add that does not follow it at once.
  const std::vector<std::uint64_t> convolved =
      liveness.sum_at_positions([&](ValueId id) -> std::uint64_t {
        return graph[id].origin == Graph::Origin::computed &&
                       !liveness.is_live(id, graph.nodes().size()) &&
                       is_standard(*graph.nodes()[graph[id].producer].proto, "Conv")
                   ? 1
                   : 0;
      });
  std::vector<Costs::Cut> cuts;
  for (const std::uint64_t bytes : liveness.sum_at_positions(
           [&](ValueId id) { return graph[id].is_fixed() ? 0 : sizes.bytes[id]; })) {
    cuts.push_back(
        {.allowed = allowed[cuts.size()],
         .bytes = bytes,
         .splits_fusion = splits_fusion(graph, cuts.size()) || convolved[cuts.size()] > 0});
  }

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

// It computes the other constants as it loads, and lets go of their sources. These are what stays.
std::vector<ValueId> kept_values(const Graph& graph, const Graph::Node& node) {
  std::vector<ValueId> kept;
  for (std::vector<ValueId> pending = node.reads; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    const onnx::NodeProto* producer = constant_producer(graph, id);
    if (producer != nullptr && (is_standard(*producer, "Identity") || is_dequantised(graph, id))) {
      pending.append_range(graph.constant_nodes()[graph[id].producer].reads);
    } else if (graph[id].is_fixed()) {
      kept.push_back(id);
    }
  }
  return kept;
}

// Tables are read where they lie. Any other weight may be copied into the layout its kernel wants.
bool repacks_weights(const onnx::NodeProto& node) {
  return !node.op_type().starts_with("Gather") && node.op_type() != "EmbedLayerNormalization";
}

// A Conv takes in a scale or a shift that follows it.
bool is_folded_into(const Graph& graph, Position position) {
  if (graph.nodes()[position].proto->op_type() != "Conv" || position + 1 == graph.nodes().size())
    return false;
  const Graph::Node& next = graph.nodes()[position + 1];
  const std::string& op_type = next.proto->op_type();
  return (op_type == "Mul" || op_type == "Add" || op_type == "BatchNormalization") &&
         std::ranges::any_of(next.reads, [&](ValueId id) { return graph[id].is_fixed(); });
}

// Takes the nodes in order.
class NodeMeasurer {
 public:
  NodeMeasurer(const Graph& graph, const Sizes& sizes)
      : graph_(graph),
        sizes_(sizes),

        stored_from_(graph),
        mapped_from_(graph),
        packed_from_(graph) {}

  Costs::Node measure(Position position, std::uint64_t live_before_bytes) {
    const Graph::Node& node = graph_.nodes()[position];
    Costs::Node cost{.nanoseconds = estimate_nanoseconds(graph_, sizes_, node),
                     .live_bytes = live_before_bytes + scratch_bytes(graph_, sizes_, node)};
    for (const ValueId id : node.outputs) cost.live_bytes += sizes_.bytes[id];
    for (const ValueId id : graph_.fixed_values_behind(position, position + 1)) {
      if (graph_[id].origin == Graph::Origin::weight) {
        cost.held_weights.push_back({.weight_bytes = sizes_.bytes[id],
                                     .first_from = std::exchange(stored_from_[id], position + 1)});
      }
      if (!is_product(*node.proto) && !is_experts(*node.proto))
        add_passing_needs(position, id, cost);
    }
    if (is_product(*node.proto)) return with_own_matrix(*node.proto, std::move(cost));
    if (is_experts(*node.proto)) return with_own_experts(*node.proto, std::move(cost));
    // A weight that one node packs and another reads where it lies is in memory twice.
    PerValue<Position>& held_from =
        is_standard(*node.proto, "MatMul") || is_standard(*node.proto, "Gemm") ? packed_from_
                                                                               : mapped_from_;
    for (const ValueId id : kept_values(graph_, node)) {
      cost.held_weights.push_back({.held_bytes = sizes_.bytes[id],
                                   .first_from = std::exchange(held_from[id], position + 1)});
    }
    if (const std::uint64_t bytes = inner_weight_bytes(*node.proto); bytes > 0) {
      cost.held_weights.push_back({.weight_bytes = bytes, .held_bytes = bytes});
      cost.load_bytes = std::max(cost.load_bytes, bytes);
    }
    return cost;
  }

 private:
  // It repacks from the file, a few columns at a time, and copies its rows as it runs.
  [[nodiscard]] Costs::Node with_own_matrix(const onnx::NodeProto& node, Costs::Node cost) const {
    cost.held_weights.push_back({.held_bytes = matrix_form(node).bytes()});
    cost.live_bytes += 2 * sizes_.bytes[graph_.id_of(node.input(0))];
    return cost;
  }

  // All are held, and one of them may get every row.
  [[nodiscard]] Costs::Node with_own_experts(const onnx::NodeProto& node, Costs::Node cost) const {
    for (const onnx::NodeProto& product : products_of_experts(node)) {
      const kernels::MatrixForm form = matrix_form(product);
      cost.held_weights.push_back({.held_bytes = form.bytes() + form.columns * sizeof(float)});
      cost.live_bytes +=
          3 * form.depth * sizes_.bytes[graph_.id_of(node.input(0))] / integer_attribute(node, "N");
    }
    return cost;
  }

  void add_passing_needs(Position position, ValueId id, Costs::Node& cost) const {
    const onnx::NodeProto& node = *graph_.nodes()[position].proto;
    const std::uint64_t bytes = sizes_.bytes[id];
    if (is_dequantised(graph_, id)) cost.live_bytes += bytes;
    if (!repacks_weights(node)) return;
    if (sizes_.types[id].element == DataType::fp16) cost.live_bytes += 2 * bytes;  // As fp32.
    if (is_folded_into(graph_, position)) cost.rewritten_bytes += bytes;
    const onnx::TensorProto* weight = graph_[id].dense;
    const bool is_strided =
        weight != nullptr && external_range(*weight).value_or(ExternalRange()).stride > 0;
    cost.ends_segment = cost.ends_segment || is_strided;
    // These two kinds are copied twice more on their way to the kernel's layout.
    const bool is_reordered = node.op_type() == "Conv" && !is_dequantised(graph_, id);
    cost.load_bytes = std::max(cost.load_bytes, is_strided || is_reordered ? 3 * bytes : bytes);
  }

  const Graph& graph_;
  const Sizes& sizes_;

  PerValue<Position> stored_from_;
  PerValue<Position> mapped_from_;
  PerValue<Position> packed_from_;
};

}  // namespace

Costs measure_costs(const Graph& graph, const Sizes& sizes, bool needs_axis_counts) {
  Costs costs{.cuts = measure_cuts(graph, sizes, needs_axis_counts)};
  NodeMeasurer measurer(graph, sizes);
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    costs.nodes.push_back(measurer.measure(position, costs.cuts[position].bytes));
  }
  return costs;
}

}  // namespace stagepipe

#include "partitioner/planning/device_costs.h"

#include <bit>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "graph/cut/device_kernels.h"
#include "graph/kinds/packed.h"
#include "model/walk.h"
#include "partitioner/scratch.h"

namespace stagepipe {
namespace {

// The provider keeps the buffers that a run has let go of, by size, so the sizes of all runs add
// up.
constexpr std::uint64_t kept_buffers = 4;

// Small ones are cut from larger blocks by halving.
std::uint64_t weight_buffer_bytes(std::uint64_t bytes) {
  return bytes <= 4_MiB ? std::bit_ceil(std::max(bytes, 256UL)) : bytes + 256_KiB;
}

// Any other is rounded up to one of the sizes that the provider keeps.
std::uint64_t kept_buffer_bytes(std::uint64_t bytes) {
  return bytes <= 128_MiB ? std::bit_ceil(bytes)
                          : std::max<std::uint64_t>(bytes, 160_MiB) + 256_KiB;
}

std::uint64_t cache_buffer_bytes(const SizedModel& model, const onnx::NodeProto& attention) {
  const kernels::CacheForm form = cache_form(attention);
  return tensor_bytes(DataType::fp16, blocks_for(model.workload.capacity.cache_tokens) *
                                          kernels::CacheForm::block_tokens * form.heads *
                                          form.size);
}

// For new tokens it keeps a result for each tile of keys. For prompts it may gather every
// sequence's keys and values, and pad its queries to the longest.
std::uint64_t attention_scratch_bytes(const SizedModel& model, const onnx::NodeProto& attention) {
  constexpr std::uint64_t tile = 64;
  const Decoding& decoding = model.workload.decoding;
  const kernels::CacheForm form = cache_form(attention);
  const std::uint64_t width = integer_attribute(attention, "heads") * form.size;
  const std::uint64_t context = model.workload.capacity.max_context;
  const std::uint64_t runs = decoding.max_rows + 1;
  const std::uint64_t padded = std::min(runs, 16UL) * (32 - std::min(runs, 16UL));
  return tensor_bytes(
      DataType::fp16,
      std::max(std::max(padded, runs) * (context / tile + 1) * width,
               2 * runs * (context * form.heads * form.size + decoding.max_tokens * width)));
}

bool is_left_to_cpu(const SizedModel& model, const onnx::NodeProto& node) {
  if (!subgraphs(node).empty()) return false;  // The CPU only steers what is inside.
  return !suits_device(node) || (model.cpu_nodes && model.cpu_nodes->contains(node.name()));
}

Costs::Node on_device(const SizedModel& model, Position position) {
  const Graph& graph = model.graph;
  const Graph::Node& node = graph.nodes()[position];
  const Costs::Node& on_cpu = model.costs.nodes[position];
  Costs::Node cost{.nanoseconds = static_cast<std::uint64_t>(
                       launch_nanoseconds + static_cast<double>(on_cpu.nanoseconds) / device_speed),
                   .load_bytes = on_cpu.load_bytes};
  // A stage's results wait on the host while the next microbatch comes in.
  cost.live_bytes = model.costs.cuts[position + 1].bytes + 4 * model.source_bytes;
  const bool is_nested = !subgraphs(*node.proto).empty();
  std::uint64_t live = model.costs.cuts[position].bytes + model.source_bytes +
                       (is_nested ? 0 : scratch_bytes(graph, model.sizes, node));
  for (const ValueId id : node.outputs) live += model.sizes.bytes[id];
  for (const ValueId id : node.reads) {
    const bool is_expanded =
        graph[id].origin == Graph::Origin::constant &&
        graph.constant_nodes()[graph[id].producer].proto->op_type() == "DequantizeLinear";
    if (is_expanded) live += model.sizes.bytes[id];
    // It is mapped, and copied to a buffer that the device reads it from.
    if (graph[id].is_fixed())
      cost.load_bytes = std::max(cost.load_bytes, 2 * model.sizes.bytes[id]);
  }
  // Either side may get what is inside a subgraph.
  if (is_nested) live = cost.live_bytes = on_cpu.live_bytes;
  // Kernels are all reordered before the first originals are let go of.
  const std::uint64_t copies = is_nested || node.proto->op_type().contains("Conv") ? 2 : 1;
  for (Costs::HeldWeight held_weight : on_cpu.held_weights) {
    const std::uint64_t bytes =
        is_product(*node.proto) ? held_weight.weight_bytes : held_weight.held_bytes;
    if (held_weight.state_bytes == 0) {
      if (!is_nested) held_weight.held_bytes = 0;
      held_weight.device_bytes = bytes > 0 ? copies * weight_buffer_bytes(bytes) : 0;
    } else if (is_paged_attention(*node.proto)) {
      const std::uint64_t cache = cache_buffer_bytes(model, *node.proto);
      held_weight = {.device_bytes = 2 * kept_buffer_bytes(cache), .device_state_bytes = 2 * cache};
      live += attention_scratch_bytes(model, *node.proto);
    }
    cost.held_weights.push_back(held_weight);
  }
  cost.device_live_bytes = kept_buffers * live;
  return cost;
}

}  // namespace

std::vector<Costs::Node> device_costs(const SizedModel& model) {
  std::vector<Costs::Node> nodes;
  for (const auto& [node, on_cpu] : std::views::zip(model.graph.nodes(), model.costs.nodes)) {
    if (!is_left_to_cpu(model, *node.proto)) {
      nodes.push_back(on_device(model, nodes.size()));
      continue;
    }
    Costs::Node& cost = nodes.emplace_back(on_cpu);
    cost.is_left_to_cpu = true;
    cost.device_live_bytes = kept_buffers * model.costs.cuts[nodes.size()].bytes;
  }
  // Other state stays on the host, and is on the device for the whole of its step.
  for (const StatePair& pair : model.state.pairs) {
    nodes[pair.begin].held_weights.push_back(
        {.device_bytes =
             kept_buffers * (model.sizes.bytes[pair.input] + model.sizes.bytes[pair.output])});
  }
  for (auto [node, measured] : std::views::zip(nodes, model.measured.device_node_nanoseconds()))
    node.nanoseconds = measured;
  return nodes;
}

std::uint64_t largest_device_cache(const SizedModel& model) {
  std::uint64_t largest = 0;
  for (const Graph::Node& node : model.graph.nodes()) {
    if (is_paged_attention(*node.proto) && suits_device(*node.proto))
      largest = std::max(largest, cache_buffer_bytes(model, *node.proto));
  }
  return largest;
}

}  // namespace stagepipe

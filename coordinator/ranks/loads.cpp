#include "coordinator/ranks/loads.h"

#include <ranges>

#include "graph/cut/extract.h"
#include "graph/kinds/packed.h"

namespace stagepipe {
namespace {

proto::StateLayout state_layout(const SizedModel& model, Position begin, Position end) {
  proto::StateLayout layout;
  layout.set_max_length(model.workload.capacity.max_context);
  layout.set_is_decoder(model.workload.kind == ModelKind::decoder);
  const auto is_here = [&](Position position) { return begin <= position && position < end; };
  for (const StatePair& pair : model.state.pairs) {
    if (!is_here(pair.begin) && std::ranges::none_of(pair.shape_readers, is_here)) continue;
    proto::StateLayout::Pair& entry = *layout.add_pairs();
    entry.set_name(model.graph[pair.input].name);
    entry.set_input(std::to_underlying(pair.input));
    entry.set_output(std::to_underlying(pair.output));
    entry.set_type(std::to_underlying(model.sizes.types[pair.input].element));
    entry.mutable_initial_shape()->Assign(pair.initial_shape.begin(), pair.initial_shape.end());
    entry.set_length_axis(pair.length_axis);
    entry.set_only_shape(!is_here(pair.begin));
  }
  return layout;
}

}  // namespace

std::vector<proto::Load> make_loads(const SizedModel& model, const Partition& partition,
                                    const std::vector<Resources>& ranks) {
  proto::Load shared;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    if (stage.replica() == shared.rings_size()) shared.add_rings()->set_first_rank(stage.rank());
    if (stage.replica() >= 0) shared.mutable_rings(stage.replica())->set_last_rank(stage.rank());
  }
  std::vector<proto::Program> programs = extract_programs(
      model.graph, partition.stages,
      ranks | std::views::transform(&Resources::has_device) | std::ranges::to<std::vector>());
  std::vector<proto::Load> loads;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    proto::Load& load = loads.emplace_back(shared);
    *load.mutable_stage() = stage;
    *load.mutable_program() = std::move(programs[stage.rank()]);
    if (stage.node_count() > 0) ranks[stage.rank()].device.give_to(*load.mutable_program());
    if (load.program().has_device())
      load.mutable_program()->mutable_device()->set_budget_bytes(stage.device_budget_bytes());
    const SegmentBounds& bounds = partition.stages[stage.rank()];
    *load.mutable_state() = state_layout(model, bounds.front(), bounds.back());
    const Workload& workload = model.workload;
    const bool is_last = stage.node_count() > 0 && bounds.back() == model.graph.nodes().size();
    if (is_last && workload.kind == ModelKind::decoder) {
      load.set_logits(
          std::to_underlying(model.graph.id_of(workload.decoding.decoder.config.logits)));
    } else if (is_last) {
      for (const auto& [name, id] : model.graph.outputs()) load.add_outputs(std::to_underlying(id));
    }
    if (workload.decoding.is_packed) {
      load.mutable_program()->set_cache_blocks(
          static_cast<std::uint32_t>(blocks_for(workload.capacity.cache_tokens)));
    }
  }
  return loads;
}

}  // namespace stagepipe

#include "coordinator/ranks/loads.h"

#include "graph/cut/extract.h"

namespace stagepipe {
namespace {

proto::StateLayout state_layout(const SizedModel& model, Position begin, Position end) {
  proto::StateLayout layout;
  layout.set_max_length(model.workload.max_context);
  layout.set_is_decoder(model.state.is_decoder);
  const auto is_here = [&](Position position) { return begin <= position && position < end; };
  if (model.state.is_decoder && is_here(model.graph.nodes().size() - 1))
    layout.set_logits(std::to_underlying(model.graph.id_of("logits")));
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

std::vector<proto::Load> make_loads(const SizedModel& model, const Partition& partition) {
  proto::Load shared;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    if (stage.replica() == shared.rings_size()) shared.add_rings()->set_first_rank(stage.rank());
    if (stage.replica() >= 0) shared.mutable_rings(stage.replica())->set_last_rank(stage.rank());
  }
  std::vector<proto::Program> programs = extract_programs(model.graph, partition.stages);
  std::vector<proto::Load> loads;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    proto::Load& load = loads.emplace_back(shared);
    *load.mutable_stage() = stage;
    *load.mutable_program() = std::move(programs[stage.rank()]);
    *load.mutable_state() = state_layout(model, partition.stages[stage.rank()].front(),
                                         partition.stages[stage.rank()].back());
  }
  return loads;
}

}  // namespace stagepipe

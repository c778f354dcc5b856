#include "coordinator/ranks/loads.h"

#include <ranges>

#include "graph/cut/extract.h"
#include "partitioner/planning/capacity.h"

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
    entry.set_is_source(pair.is_source);
    entry.set_only_shape(!is_here(pair.begin));
  }
  return layout;
}

std::uint32_t logits_of(const SizedModel& model) {
  return std::to_underlying(model.graph.id_of(model.workload.decoding.decoder.config.logits));
}

proto::Load::DraftModel describe_draft(const SizedModel& model) {
  const SizedModel& draft = *model.draft;
  proto::Load::DraftModel load;
  *load.mutable_program() =
      extract_programs(draft.graph, {{0, draft.graph.nodes().size()}}).front();
  set_cache_sizes({cache_sizes(model.workload).blocks}, *load.mutable_program());
  for (const ValueId id : draft.graph.inputs()) {
    proto::Binding& input = *load.add_inputs();
    input.set_name(draft.graph[id].name);
    input.set_id(std::to_underlying(id));
  }
  load.set_logits(logits_of(draft));
  load.set_vocabulary(draft.workload.decoding.decoder.vocabulary);
  return load;
}

// Each rank's, from its own member's graph.
std::vector<proto::Program> programs_of(const SizedModel& model, const Partition& partition,
                                        const std::vector<Resources>& ranks) {
  std::vector<proto::Program> programs(ranks.size());
  for (std::uint32_t member = 0; member < model.group_size(); ++member) {
    const auto own = std::views::drop(member) | std::views::stride(model.group_size());
    std::ranges::move(extract_programs(model.member(member).graph,
                                       partition.stages | own | std::ranges::to<std::vector>(),
                                       ranks | own | std::views::transform(&Resources::has_device) |
                                           std::ranges::to<std::vector>()),
                      (programs | own).begin());
  }
  return programs;
}

// Whether this rank makes the answer.
bool is_last(const SizedModel& model, const Partition& partition, const proto::Plan::Stage& stage) {
  return stage.node_count() > 0 && stage.member() == 0 &&
         partition.stages[stage.rank()].back() == model.graph.nodes().size();
}

}  // namespace

void set_cache_sizes(const CacheSizes& sizes, proto::Program& program) {
  program.set_cache_blocks(static_cast<std::uint32_t>(sizes.blocks));
  program.set_window_blocks(static_cast<std::uint32_t>(sizes.window_blocks));
  program.set_source_blocks(static_cast<std::uint32_t>(sizes.source_blocks));
  program.set_state_slots(static_cast<std::uint32_t>(sizes.state_slots));
}

std::vector<proto::Load> make_loads(const SizedModel& model, const Partition& partition,
                                    const std::vector<Resources>& ranks) {
  const Workload& workload = model.workload;
  proto::Load shared;
  shared.set_group_size(model.group_size());
  shared.set_is_urgent(workload.decoding.speculation.drafter != Speculation::Drafter::none);
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    if (stage.replica() < 0) continue;
    if (stage.replica() == shared.rings_size()) shared.add_rings()->set_first_rank(stage.rank());
    proto::Load::Ring& ring = *shared.mutable_rings(stage.replica());
    ring.set_last_rank(stage.rank());
    if (model.draft && is_last(model, partition, stage)) ring.set_draft_rank(stage.rank());
  }
  std::vector<proto::Program> programs = programs_of(model, partition, ranks);
  std::vector<proto::Load> loads;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    const bool follows_floating_cut = !loads.empty() && loads.back().stage().latest_cut() > 0;
    proto::Load& load = loads.emplace_back(shared);
    *load.mutable_stage() = stage;
    *load.mutable_program() = std::move(programs[stage.rank()]);
    set_cache_sizes(cache_sizes(workload), *load.mutable_program());
    load.set_reports_backlog(follows_floating_cut);
    if (stage.node_count() > 0) ranks[stage.rank()].device.give_to(*load.mutable_program());
    if (load.program().has_device())
      load.mutable_program()->mutable_device()->set_budget_bytes(stage.device_budget_bytes());
    const SegmentBounds& bounds = partition.stages[stage.rank()];
    *load.mutable_state() = state_layout(model, bounds.front(), bounds.back());
    if (!is_last(model, partition, stage)) continue;
    if (model.draft) *load.mutable_draft() = describe_draft(model);
    if (workload.kind == ModelKind::decoder) {
      load.set_logits(logits_of(model));
    } else {
      for (const auto& [name, id] : model.graph.outputs()) load.add_outputs(std::to_underlying(id));
    }
  }
  return loads;
}

}  // namespace stagepipe

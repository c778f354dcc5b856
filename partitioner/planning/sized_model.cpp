#include "partitioner/planning/sized_model.h"

#include <ranges>

#include "base/error.h"
#include "graph/kinds/decoder.h"
#include "graph/passes/sharing/share_out.h"
#include "graph/passes/split_weights.h"
#include "graph/row_mixing.h"
#include "partitioner/planning/decoder_sizes.h"
#include "partitioner/planning/device_costs.h"
#include "partitioner/planning/draft.h"
#include "partitioner/state_costs.h"

namespace stagepipe {
namespace {

void size_stateless(SizedModel& model, const PlanChoices& choices) {
  InputShapes shapes = model.workload.request_shapes =
      choose_input_shapes(model.graph, choices.sizes);
  model.workload.quantises_at_run_time = find_dynamic_quantisation(model.graph) != nullptr;
  if (choices.max_batch > 0) {
    if (const auto reason = find_row_mixing(model.graph, with_rows(shapes, 1))) {
      fail(ErrorKind::invalid, "--max-batch would change the answers: {}; leave it out", *reason);
    }
    shapes = with_rows(std::move(shapes), choices.max_batch);
    model.workload.max_batch = choices.max_batch;
  }
  model.sizes = size_values(model.graph, model.timed_shapes = shapes);
  model.costs = measure_costs(model.graph, model.sizes, choices.cuts.needs_axis_counts);
}

void size_sequences(SizedModel& model, const PlanChoices& choices) {
  if (choices.max_batch > 0)
    fail(ErrorKind::invalid,
         "--max-batch does not merge the requests of --state sequences; leave it out");
  Workload& workload = model.workload;
  Capacity& capacity = workload.capacity;
  capacity.max_context = choices.state.max_context.value_or(StateChoices::default_context);
  model.state = paired_state(model.graph, choices.state.pairs, choices.sizes);
  workload.request_shapes = model.timed_shapes =
      paired_shapes(model.graph, model.state, choices.sizes, capacity.max_context);
  model.sizes = size_values(model.graph, model.timed_shapes);
  std::uint64_t bytes = 1;
  for (const StatePair& pair : model.state.pairs) bytes += model.sizes.bytes[pair.input];
  capacity.max_sequences =
      choices.state.max_sequences.value_or(std::clamp<std::uint64_t>(64_MiB / bytes, 16, 1024));
  if (capacity.max_sequences == 0)
    fail(ErrorKind::invalid, "--state needs --max-sequences of 1 or more");
  model.costs = measure_stateful_costs(model.graph, model.sizes, model.state,
                                       capacity.max_sequences, choices.cuts.needs_axis_counts);
}

void check_speed_options(const PreparedModel& prepared, const PlanChoices& choices) {
  if (choices.cuts.floats && prepared.kind != ModelKind::stateless) {
    fail(ErrorKind::invalid,
         "--floating-cuts is for models without state, and this one's stays on its ranks; leave it "
         "out");
  }
  const bool has_groups = choices.tensor_parallel > 1U;
  if (has_groups && choices.resources.has_devices())
    fail(ErrorKind::invalid, "--tensor-parallel is for ranks on CPUs; leave it out, or --device");
  if (has_groups && prepared.decoding.decoder.encoder)
    fail(ErrorKind::invalid, "--tensor-parallel is not for encoder-decoders; leave it out");
  if (prepared.decoding.is_packed || (!has_groups && !choices.draft && !choices.drafts_ngrams))
    return;
  fail(ErrorKind::invalid, "{} needs a decoder that generates packed, and {}; leave it out",
       has_groups ? "--tensor-parallel" : "--draft",
       prepared.kind == ModelKind::decoder ? "this one runs plain: " + prepared.decoding.why_plain
                                           : "this model does not generate here");
}

std::unique_ptr<SizedModel> size_group(const std::shared_ptr<PreparedModel>& whole,
                                       std::uint32_t size, const PlanChoices& choices) {
  std::unique_ptr<SizedModel> first;
  for (Model& own : size > 1 ? share_out(Graph(whole->model), size) : std::vector{whole->model}) {
    auto member =
        std::make_unique<SizedModel>(PreparedModel{std::move(own), whole->kind, whole->decoding,
                                                   whole->passes, 0, whole->source},
                                     choices);
    if (first)
      first->followers.push_back(std::move(member));
    else
      first = std::move(member);
  }
  first->whole = whole;
  return first;
}

}  // namespace

SizedModel::SizedModel(PreparedModel prepared, const PlanChoices& choices)
    : graph(std::move(prepared.model)),
      passes(std::move(prepared.passes)),
      split_weight_bytes(prepared.split_weight_bytes),
      source(std::move(prepared.source)),
      workload{.kind = prepared.kind, .decoding = std::move(prepared.decoding)},
      sizes{.types = PerValue<ValueType>(graph), .bytes = PerValue<std::uint64_t>(graph)} {
  switch (workload.kind) {
    case ModelKind::stateless:
      size_stateless(*this, choices);
      break;
    case ModelKind::stateful:
      size_sequences(*this, choices);
      break;
    case ModelKind::decoder:
      size_decoder(*this, choices);
      break;
  }
}

std::unique_ptr<SizedModel> SizedModel::with_split_weights(std::uint64_t min_bytes,
                                                           const PlanChoices& choices) const {
  PreparedModel copy{graph.model(), workload.kind, workload.decoding, passes, min_bytes, source};
  if (!split_weights(copy.model, min_bytes)) return nullptr;
  copy.passes.emplace_back(Pass::split_quantised);
  auto split = std::make_unique<SizedModel>(std::move(copy), choices);
  attach_draft(*split, draft);
  return split;
}

std::unique_ptr<SizedModel> SizedModel::regrouped(std::uint32_t size,
                                                  const PlanChoices& choices) const {
  std::unique_ptr<SizedModel> model = size_group(whole, size, choices);
  attach_draft(*model, draft);
  return model;
}

void SizedModel::move_files_to(const std::filesystem::path& folder) {
  graph.move_files_to(folder);
  for (const std::unique_ptr<SizedModel>& follower : followers) follower->move_files_to(folder);
  if (whole) whole->model.folder = folder;
}

std::unique_ptr<SizedModel> open_model(PlanChoices& choices) {
  PreparedModel prepared = prepare_for(choices);
  check_speed_options(prepared, choices);
  const std::uint32_t members = choices.tensor_parallel.value_or(1);
  std::unique_ptr<SizedModel> model =
      members > 1
          ? size_group(std::make_shared<PreparedModel>(std::move(prepared)), members, choices)
          : std::make_unique<SizedModel>(std::move(prepared), choices);
  if (choices.draft && model->workload.decoding.decoder.can_speculate())
    attach_draft(*model, open_draft(model->workload, choices));
  return model;
}

Costs SizedModel::costs_for(const std::vector<Resources>& ranks) const {
  Costs result = costs;
  for (auto [node, nanoseconds] : std::views::zip(result.nodes, measured.node_nanoseconds()))
    node.nanoseconds = nanoseconds;
  if (std::ranges::any_of(ranks, &Resources::has_device)) result.device_nodes = device_costs(*this);
  if (draft) add_draft_costs(*this, result);
  return result;
}

Signature SizedModel::signature() const {
  Signature signature = Signature::of(graph, sizes);
  if (workload.kind == ModelKind::decoder) return signature;
  for (const StatePair& pair : state.pairs) {
    std::erase_if(signature.inputs,
                  [&](const Signature::Port& port) { return port.id == pair.input; });
    std::erase_if(signature.outputs,
                  [&](const Signature::Port& port) { return port.id == pair.output; });
  }
  return signature;
}

}  // namespace stagepipe

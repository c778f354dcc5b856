#include "partitioner/planning/sized_model.h"

#include "partitioner/planning/decoder_sizes.h"
#include "partitioner/state_costs.h"
#include "base/error.h"
#include "graph/kinds/decoder.h"
#include "graph/row_mixing.h"

namespace stagepipe {
namespace {

void size_stateless(SizedModel& model, const PlanChoices& choices) {
  InputShapes shapes = model.workload.request_shapes =
      choose_input_shapes(model.graph, choices.sizes);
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
  Workload& workload = model.workload = {
      .kind = Workload::Kind::sequences,
      .max_context = choices.state.max_context.value_or(StateChoices::default_context)};
  model.state = paired_state(model.graph, choices.state.pairs, choices.sizes);
  workload.request_shapes = model.timed_shapes =
      paired_shapes(model.graph, model.state, choices.sizes, workload.max_context);
  model.sizes = size_values(model.graph, model.timed_shapes);
  std::uint64_t bytes = 1;
  for (const StatePair& pair : model.state.pairs) bytes += model.sizes.bytes[pair.input];
  workload.max_sequences =
      choices.state.max_sequences.value_or(std::clamp<std::uint64_t>(64_MiB / bytes, 16, 1024));
  if (workload.max_sequences == 0)
    fail(ErrorKind::invalid, "--state needs --max-sequences of 1 or more");
  model.costs = measure_stateful_costs(model.graph, model.sizes, model.state, 1,
                                       workload.max_sequences, choices.cuts.needs_axis_counts);
}

}  // namespace

bool generates(const Model& model, const PlanChoices& choices) {
  const auto flag = choices.fixed_inputs.find(decoder_flag);
  return choices.state.may_generate && choices.state.pairs.empty() &&
         choices.state.max_sequences != 0 &&
         (flag == choices.fixed_inputs.end() || flag->second != 0) &&
         !find_decoder_caches(model.proto.graph()).empty();
}

SizedModel::SizedModel(Model model, const PlanChoices& choices)
    : graph(std::move(model)),
      sizes{.types = PerValue<ValueType>(graph), .bytes = PerValue<std::uint64_t>(graph)} {
  if (generates(graph.model(), choices)) {
    size_decoder(*this, choices);
  } else if (!choices.state.pairs.empty()) {
    size_sequences(*this, choices);
  } else {
    size_stateless(*this, choices);
  }
}

Signature SizedModel::signature() const {
  Signature signature = Signature::of(graph, sizes);
  if (state.is_decoder) return signature;
  for (const StatePair& pair : state.pairs) {
    std::erase_if(signature.inputs,
                  [&](const Signature::Port& port) { return port.id == pair.input; });
    std::erase_if(signature.outputs,
                  [&](const Signature::Port& port) { return port.id == pair.output; });
  }
  return signature;
}

}  // namespace stagepipe

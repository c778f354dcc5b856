#include "coordinator/planning/sized_model.h"

#include "partitioner/state_costs.h"
#include "runtime/error.h"
#include "runtime/graph/row_mixing.h"
#include "runtime/model/walk.h"

namespace stagepipe {
namespace {

constexpr std::uint32_t default_context = 1024;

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
  model.costs = measure_costs(model.graph, model.sizes, choices.cuts.needs_known_ranks);
}

void size_sequences(SizedModel& model, const PlanChoices& choices) {
  if (choices.max_batch > 0)
    fail(ErrorKind::invalid,
         "--max-batch does not merge the requests of --state sequences; leave it out");
  Workload& workload =
      model.workload = {.kind = Workload::Kind::sequences,
                        .max_context = choices.state.max_context.value_or(default_context)};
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
                                       workload.max_sequences, choices.cuts.needs_known_ranks);
}

// The rows of a table of positions: one that is as wide as the tokens' table, but shorter.
std::optional<std::int64_t> learned_positions(const Graph& graph, std::int64_t vocabulary) {
  std::multimap<std::int64_t, std::int64_t> rows_by_width;
  for (const Graph::Node& node : graph.nodes()) {
    const onnx::TensorProto* table =
        is_standard(*node.proto, "Gather") ? graph[node.reads.front()].dense : nullptr;
    if (table != nullptr && table->dims_size() == 2)
      rows_by_width.emplace(table->dims(1), table->dims(0));
  }
  for (const auto& [one, next] : rows_by_width | std::views::pairwise) {
    if (rows_by_width.count(one.first) != 2 || one.first != next.first) continue;
    if (one.second == vocabulary) return next.second;
    if (next.second == vocabulary) return one.second;
  }
  return std::nullopt;
}

void size_decoder(SizedModel& model, const PlanChoices& choices) {
  constexpr std::uint32_t chunk_tokens = 64;
  const Graph& graph = model.graph;
  Workload& workload = model.workload = {.kind = Workload::Kind::decoder,
                                         .max_sequences = choices.state.max_sequences.value_or(16)};
  const ValueType ids = from_onnx(graph[graph.id_of("input_ids")].declared->type());
  model.state = decoder_state(graph, find_decoder_caches(graph.model().proto.graph()));
  const std::uint32_t context = choices.state.max_context.value_or(default_context);
  const auto step_of = [&](std::uint32_t rows) {
    return size_values(graph, decoder_shapes(graph, rows, 1, std::min(context - 1, 64U)));
  };
  if (ids.allows({2, 1}))
    workload.max_rows =
        std::min(workload.max_sequences, choices.max_batch > 0 ? choices.max_batch : 8);
  Sizes usual = step_of(workload.max_rows);
  const bool rows_interact =
      (ids.allows({2, 1}) ? find_reduction(graph, usual, step_of(workload.max_rows + 1))
                          : find_dynamic_quantisation(graph)) != nullptr;
  if (rows_interact) usual = step_of(workload.max_rows = 1);
  workload.whole_prompts = rows_interact && ids.allows({1, 2});
  model.timed_shapes = usual.input_shapes;
  const std::vector<Dimension> logits =
      usual.types[graph.id_of("logits")].dimensions.value_or(std::vector<Dimension>());
  workload.vocabulary = logits.empty() ? -1 : logits.back().size;
  const std::int64_t positions = learned_positions(graph, workload.vocabulary).value_or(context);
  if (choices.state.max_context > positions)
    fail(ErrorKind::invalid, "--max-context is {}, but the model has only {} positions", context,
         positions);
  workload.max_context = static_cast<std::uint32_t>(std::min<std::int64_t>(context, positions));

  // What depends on other rows also depends on a prompt's other tokens, so there a prompt goes in
  // whole.
  if (ids.allows({1, 2}))
    workload.chunk_tokens = std::max(
        1U,
        std::min(workload.max_context - 1, rows_interact ? workload.max_context : chunk_tokens));
  const std::uint32_t tokens = (workload.chunk_tokens + workload.max_rows - 1) / workload.max_rows;
  model.sizes = size_values(
      graph, decoder_shapes(graph, workload.max_rows, tokens, workload.max_context - tokens));
  workload.request_shapes = decoder_shapes(graph, 1, 1, 0);
  model.costs = measure_stateful_costs(graph, model.sizes, model.state, workload.max_rows,
                                       workload.max_sequences, choices.cuts.needs_known_ranks);
  balance_for_decoding(graph, usual, model.state, model.costs);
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

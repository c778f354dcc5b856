#include "partitioner/planning/decoder_sizes.h"

#include "partitioner/state_costs.h"
#include "base/error.h"
#include "graph/kinds/decoder.h"
#include "graph/row_mixing.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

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

}  // namespace

void size_decoder(SizedModel& model, const PlanChoices& choices) {
  constexpr std::uint32_t chunk_tokens = 64;
  const Graph& graph = model.graph;
  Workload& workload = model.workload = {.kind = Workload::Kind::decoder,
                                         .max_sequences = choices.state.max_sequences.value_or(16)};
  const ValueType ids = from_onnx(graph[graph.id_of("input_ids")].declared->type());
  model.state = decoder_state(graph, find_decoder_caches(graph.model().proto.graph()));
  const std::uint32_t context = choices.state.max_context.value_or(StateChoices::default_context);
  const auto step_of = [&](std::uint32_t rows) {
    return size_values(graph, decoder_shapes(graph, rows, 1, std::min(context - 1, 128U)));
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
                                       workload.max_sequences, choices.cuts.needs_axis_counts);
  balance_for_decoding(graph, usual, model.state, model.costs);
}

}  // namespace stagepipe

#include "partitioner/planning/decoder_sizes.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "backend/kernel_nodes.h"
#include "graph/cut/device_kernels.h"
#include "graph/liveness.h"
#include "model/walk.h"
#include "partitioner/estimate.h"
#include "partitioner/operator_time.h"
#include "partitioner/planning/capacity.h"
#include "partitioner/state_costs.h"

namespace stagepipe {
namespace {

constexpr std::uint32_t usual_max_rows = 64;
constexpr std::uint32_t usual_spare_rows = 16;
// An encoder's time is spread over an answer of so many tokens.
constexpr double usual_answer_tokens = 64;

std::size_t source_length(const Decoder& decoder, std::size_t context) {
  return decoder.encoder ? decoder.encoder->max_length(context) : 1;
}

std::size_t usual_source_length(const Workload& workload) {
  return source_length(workload.decoding.decoder, std::min(workload.capacity.max_context, 128U));
}

// An encoder's frames are large but few. So they count in every stage's memory, and in no cut's
// time.
void set_source_frames_apart(SizedModel& model, const Sizes& sizes) {
  const Graph& graph = model.graph;
  const std::vector<std::uint64_t> bytes = Liveness(graph).sum_at_positions(
      [&](ValueId id) { return graph[id].phase == Phase::decoder ? 0 : sizes.bytes[id]; });
  model.source_bytes = 0;
  model.costs.source_input_bytes = bytes.front();
  for (auto [cut, own] : std::views::zip(model.costs.cuts, bytes)) {
    cut.bytes -= own;
    if (cut.allowed && !cut.is_last_resort) model.source_bytes = std::max(model.source_bytes, own);
    if (own > 0 && cut.is_last_resort) cut.allowed = false;
  }
  for (Costs::Node& node : model.costs.nodes) node.live_bytes += 3 * model.source_bytes;
}

std::size_t usual_position(const Capacity& capacity) {
  return std::min(capacity.max_context / 2, 256U);
}

void time_nodes(SizedModel& model, const Sizes& one, const Sizes& many, std::size_t tokens,
                std::size_t rows) {
  const Graph& graph = model.graph;
  PerValue<std::uint8_t> is_sampled(graph);
  for (const ValueId id : graph.inputs())
    is_sampled[id] = graph[id].name == PackedInput::sampled_rows ? 1 : 0;
  model.token_times.clear();
  for (const Graph::Node& node : graph.nodes()) {
    const bool for_sampled =
        std::ranges::any_of(node.reads, [&](ValueId id) { return is_sampled[id] != 0; });
    for (const ValueId id : node.outputs) is_sampled[id] = for_sampled ? 1 : 0;
    const auto first = static_cast<double>(estimate_nanoseconds(graph, one, node));
    if (node.phase != Phase::decoder) {
      model.token_times.push_back({first / usual_answer_tokens, first / usual_answer_tokens, true});
      continue;
    }
    const auto all = static_cast<double>(estimate_nanoseconds(graph, many, node));
    const std::size_t further = std::max((for_sampled ? rows : tokens) - 1, 1UZ);
    model.token_times.push_back(
        {first, std::max(all - first, 0.0) / static_cast<double>(further), for_sampled});
  }
}

// What a node with a cache takes for each token, beyond what its shapes show.
double cache_nanoseconds(const onnx::NodeProto& node, const Workload& workload) {
  const auto from_memory = static_cast<double>(uncached_nanoseconds(cache_unit_bytes(node)));
  if (is_recurrence(node)) return 2 * from_memory;
  if (source_number(node) == 0)
    return attention_nanoseconds(node) * static_cast<double>(usual_position(workload.capacity));
  return (attention_nanoseconds(node) + from_memory / kernels::CacheForm::block_tokens) *
         static_cast<double>(usual_source_length(workload));
}

void keep_stores_with_their_attentions(SizedModel& model) {
  std::set<std::int64_t> open;
  for (const auto& [node, cut] : std::views::zip(model.graph.nodes(), model.costs.cuts)) {
    if (!open.empty()) cut.allowed = false;
    const std::int64_t number = source_number(*node.proto);
    if (number > 0 && open.erase(number) == 0) open.insert(number);
  }
}

void size_packed(SizedModel& model, const PlanChoices& choices) {
  const Graph& graph = model.graph;
  Decoding& decoding = model.workload.decoding;
  const Capacity& capacity = model.workload.capacity;
  decoding.is_on_devices = choices.resources.has_only_devices() &&
                           std::ranges::all_of(graph.nodes(), [](const Graph::Node& node) {
                             return suits_device(*node.proto);
                           });
  const std::int64_t max_packed_tokens = decoding.is_on_devices ? 512 : 128;
  // ONNX Runtime's RotaryEmbedding refuses more tokens than its table has rows.
  decoding.max_tokens = static_cast<std::uint32_t>(std::min<std::int64_t>(
      max_packed_tokens, decoding.decoder.config.position_count.value_or(max_packed_tokens)));
  decoding.max_rows =
      std::min({capacity.max_sequences, choices.max_batch > 0 ? choices.max_batch : usual_max_rows,
                decoding.max_tokens});
  Speculation& speculation = decoding.speculation;
  const Decoder& decoder = decoding.decoder;
  if ((choices.drafts_ngrams || choices.draft) && decoder.can_speculate()) {
    if (choices.drafts_ngrams) speculation.drafter = Speculation::Drafter::ngram;
    speculation.spare_rows = std::min(usual_spare_rows, decoding.max_tokens - decoding.max_rows);
  }
  const std::size_t longest_source = source_length(decoder, capacity.max_context);
  model.sizes = size_values(
      graph, packed_shapes(decoder, {decoding.max_tokens, decoding.max_rows, capacity.max_context,
                                     speculation.spare_rows, longest_source}));
  const Sizes one = size_values(
      graph, packed_shapes(decoder, {.source_length = usual_source_length(model.workload)}));
  time_nodes(model, one, model.sizes, decoding.max_tokens,
             decoding.max_rows + speculation.spare_rows);

  double token_nanoseconds = 1;
  double position_nanoseconds = 0;
  std::vector<Position> layers;
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    TokenTime& time = model.token_times[position];
    if (!time.is_for_sampled) token_nanoseconds += time.further_nanoseconds;
    const onnx::NodeProto& node = *graph.nodes()[position].proto;
    if (cache_unit_bytes(node) == 0) continue;
    if (is_paged_attention(node) && source_number(node) == 0)
      position_nanoseconds += attention_nanoseconds(node);
    time.first_nanoseconds += cache_nanoseconds(node, model.workload);
    time.further_nanoseconds += cache_nanoseconds(node, model.workload);
    layers.push_back(position);
  }
  decoding.position_cost = position_nanoseconds / token_nanoseconds;
  speculation.token_cost = decoding_nanoseconds(model, 0, graph.nodes().size(), 2, 2) /
                               decoding_nanoseconds(model, 0, graph.nodes().size(), 1, 1) -
                           1;

  model.costs = measure_costs(graph, model.sizes);
  const PackedExtent usual = usual_extent(model.workload);
  model.timed_shapes = packed_shapes(decoder, usual);
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    model.costs.nodes[position].nanoseconds = static_cast<std::uint64_t>(
        decoding_nanoseconds(model, position, position + 1, usual.tokens, usual.sequences));
    // Each member's floats, and perhaps those of its next meeting already.
    if (const onnx::NodeProto& node = *graph.nodes()[position].proto; is_meeting(node)) {
      model.costs.nodes[position].live_bytes +=
          2 * integer_attribute(node, "members") * model.sizes.bytes[graph.id_of(node.input(0))];
    }
  }
  // Scores for four threads. Each further one has room for its own in the process's allowance.
  for (const Position layer : layers) {
    const kernels::CacheForm form = cache_form(*graph.nodes()[layer].proto);
    model.costs.nodes[layer].live_bytes +=
        4 * sizeof(float) *
        kernels::attention_scratch_floats(
            std::max<std::size_t>(capacity.max_context, longest_source), form.size);
    model.costs.nodes[layer].held_weights.emplace_back();  // The cache: see `reserve_caches`.
  }
  keep_stores_with_their_attentions(model);
  prefer_narrow_cuts(measure_costs(graph, one).cuts, layers, model.costs);
  set_source_frames_apart(model, model.sizes);
  model.costs.cuts.back().bytes = decoding.max_rows * sizeof(std::int64_t);
}

void reserve_caches(SizedModel& model) {
  const CacheSizes sizes = cache_sizes(model.workload);
  for (auto [node, cost] : std::views::zip(model.graph.nodes(), model.costs.nodes)) {
    if (cache_unit_bytes(*node.proto) == 0) continue;
    const std::uint64_t bytes = sizes.units_of(*node.proto) * cache_unit_bytes(*node.proto);
    cost.held_weights.back() = {.held_bytes = bytes, .state_bytes = bytes};
  }
}

void size_plain(SizedModel& model, const PlanChoices& choices) {
  const Graph& graph = model.graph;
  Decoding& decoding = model.workload.decoding;
  const std::int64_t context = model.workload.capacity.max_context;
  const std::uint64_t sequences = model.workload.capacity.max_sequences;
  const auto sizes_of = [&](const Graph& which, std::int64_t tokens, std::int64_t past,
                            std::size_t source) {
    Sizes sizes = size_values(which, decoder_shapes(which, decoding.decoder, tokens, past, source),
                              decoder_numbers(decoding.decoder, past));
    for (const Decoder::Cache& cache : decoding.decoder.caches) {
      const ValueId present = which.id_of(cache.names.output);
      sizes.bytes[present] = tensor_bytes(cache.type, cache.heads * (past + tokens) * cache.size);
      std::erase(sizes.unsized, present);
    }
    for (const Decoder::Recurrent& kept : decoding.decoder.recurrent)
      std::erase(sizes.unsized, which.id_of(kept.names.output));
    return sizes;
  };
  decoding.max_tokens = decoding.takes_one_token ? 1 : static_cast<std::uint32_t>(context);
  model.state = decoder_state(graph, decoding.decoder);
  model.sizes = sizes_of(graph, decoding.max_tokens, context - decoding.max_tokens,
                         source_length(decoding.decoder, context));
  model.costs = measure_stateful_costs(graph, model.sizes, model.state, sequences,
                                       choices.cuts.needs_axis_counts);
  if (model.source) {
    // The If holds a branch's values, and each branch packs the weights for itself.
    const Graph branch(*model.source);
    const Costs inner =
        measure_stateful_costs(branch, sizes_of(branch, context, 0, 1),
                               decoder_state(branch, decoding.decoder), sequences, false);
    const StageTotals all = StageTotals::over(inner, 0, inner.nodes.size());
    Costs::Node& choice = model.costs.nodes[model.state.pairs.front().end - 1];
    choice.live_bytes += all.live_bytes;
    choice.held_weights.push_back({.held_bytes = all.held_bytes - all.state_bytes});
  }

  const Sizes usual =
      sizes_of(graph, 1, static_cast<std::int64_t>(usual_position(model.workload.capacity)),
               usual_source_length(model.workload));
  model.timed_shapes = usual.input_shapes;
  time_nodes(model, usual, model.sizes, decoding.max_tokens, 1);
  std::vector<Position> layers;
  for (const StatePair& pair : model.state.pairs) {
    // Between two steps, the weights push the caches out to main memory.
    model.token_times[pair.begin].first_nanoseconds += static_cast<double>(
        uncached_nanoseconds(usual.bytes[pair.input] + usual.bytes[pair.output]));
    layers.push_back(pair.begin);
  }
  for (auto [cost, time] : std::views::zip(model.costs.nodes, model.token_times))
    cost.nanoseconds = static_cast<std::uint64_t>(time.first_nanoseconds);
  std::ranges::sort(layers);
  prefer_narrow_cuts(measure_costs(graph, without_state(usual, model.state)).cuts,
                     layers | std::views::stride(2) | std::ranges::to<std::vector>(), model.costs);
  set_source_frames_apart(model, without_state(model.sizes, model.state));
  model.costs.cuts.back().bytes = sizeof(std::int64_t);  // The logits stay on the last stage.
}

}  // namespace

PackedExtent usual_extent(const Workload& workload) {
  const std::size_t sequences = std::min(workload.decoding.max_rows, 8U);
  // An encoder-decoder's prompts go to its encoder.
  const std::size_t tokens = (workload.decoding.decoder.encoder ? 1 : 3) * sequences;
  return {std::min<std::size_t>(workload.decoding.max_tokens, tokens), sequences,
          std::max(usual_position(workload.capacity), tokens), 0, usual_source_length(workload)};
}

InputShapes packed_shapes(const Decoder& decoder, const PackedExtent& extent) {
  InputShapes shapes = packed_shapes(extent);
  if (decoder.encoder) shapes.merge(decoder.encoder->shapes(extent.source_length));
  return shapes;
}

double decoding_nanoseconds(const SizedModel& model, Position begin, Position end,
                            std::size_t tokens, std::size_t sampled) {
  double total = 0;
  for (const TokenTime& time : std::span(model.token_times).subspan(begin, end - begin)) {
    total += time.first_nanoseconds +
             time.further_nanoseconds *
                 static_cast<double>((time.is_for_sampled ? sampled : tokens) - 1);
  }
  return total;
}

void size_decoder(SizedModel& model, const PlanChoices& choices) {
  model.workload.capacity = decoder_capacities(model.workload.decoding, choices.state).front();
  if (!model.workload.decoding.is_packed) return size_plain(model, choices);
  size_packed(model, choices);
  reserve_caches(model);
}

void set_capacity(SizedModel& model, const Capacity& capacity, const PlanChoices& choices) {
  const Capacity old = std::exchange(model.workload.capacity, capacity);
  if (old == capacity) return;
  for (const auto& follower : model.followers) set_capacity(*follower, capacity, choices);
  const Decoding& decoding = model.workload.decoding;
  if (!decoding.is_packed) return size_plain(model, choices);
  if (source_length(decoding.decoder, old.max_context) !=
      source_length(decoding.decoder, capacity.max_context))
    size_packed(model, choices);
  reserve_caches(model);
}

}  // namespace stagepipe

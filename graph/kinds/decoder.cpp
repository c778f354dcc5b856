#include "graph/kinds/decoder.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "graph/sizes.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr int cache_length_axis = 2;

// Empty if `past` is not the name of a cache.
std::string present_of(const std::string& past, const DecoderConfig& config) {
  for (const StateNames& cache : config.caches) {
    const std::string& input = cache.input;
    const std::string& output = cache.output;
    const std::size_t place = input.find("%d");
    const std::size_t rest = input.size() - place - 2;
    if (place == std::string::npos || !output.contains("%d") || past.size() <= place + rest ||
        !past.starts_with(input.substr(0, place)) || !past.ends_with(input.substr(place + 2)))
      continue;
    const std::string layer = past.substr(place, past.size() - place - rest);
    if (parse_number<unsigned>(layer))
      return std::string(output).replace(output.find("%d"), 2, layer);
  }
  for (const std::string_view prefix : {"past_key_values.", "past."}) {
    if (past.starts_with(prefix)) return "present." + past.substr(prefix.size());
  }
  return "";
}

// Microsoft's builder leaves the size open, but its attention shows it.
void find_head_sizes(const Graph& graph, Decoder& decoder) {
  std::map<std::string, const onnx::NodeProto*> readers;
  std::vector<std::string> queries;
  for (const Graph::Node& node : graph.nodes()) {
    if (!is_contrib(*node.proto, "GroupQueryAttention")) continue;
    readers[input_of(*node.proto, 3)] = readers[input_of(*node.proto, 4)] = node.proto;
    queries.push_back(input_of(*node.proto, 0));
  }
  ValueTypes types = queries.empty() ? ValueTypes() : probe(graph.model(), queries, {});
  for (Decoder::Cache& cache : decoder.caches) {
    if (const onnx::NodeProto* node = readers[cache.names.input];
        cache.size < 0 && node != nullptr) {
      const auto& axes = types[node->input(0)].dimensions;
      const std::int64_t heads = integer_attribute(*node, "num_heads") +
                                 (input_of(*node, 1).empty() ? 2 * cache.heads : 0);
      if (axes && !axes->empty() && heads > 0 && axes->back().size >= heads)
        cache.size = axes->back().size / heads;
    }
    if (cache.size < 0) cache.size = decoder.config.head_size.value_or(-1);
    if (cache.size > 0) continue;
    fail(ErrorKind::invalid,
         "the head size of {} is open; put the model's genai_config.json or config.json beside it, "
         "or turn generation off with --max-sequences 0",
         quote(cache.names.input));
  }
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

std::optional<std::int64_t> rotary_positions(const Graph& graph) {
  for (const Graph::Node& node : graph.nodes()) {
    std::string name;
    if (is_contrib(*node.proto, "GroupQueryAttention")) name = input_of(*node.proto, 7);
    if (is_contrib(*node.proto, "RotaryEmbedding")) name = input_of(*node.proto, 2);
    const onnx::TensorProto* table = name.empty() ? nullptr : graph[graph.id_of(name)].dense;
    if (table != nullptr && table->dims_size() == 2) return table->dims(0);
  }
  return std::nullopt;
}

// With a batch of one; and three times over, if that is what the input takes.
Value as_input_row(const ValueType& type, std::span<const std::int64_t> numbers) {
  const std::size_t rank = type.dimensions ? type.dimensions->size() : 2;
  Shape shape{std::ssize(numbers)};
  if (rank >= 2) shape.insert(shape.begin(), 1);
  if (rank != 3) return from_integers(type.element, shape, numbers);
  shape.insert(shape.begin(), 3);
  return from_integers(
      type.element, shape,
      std::views::repeat(numbers, 3) | std::views::join | std::ranges::to<std::vector>());
}

// Takes an input for a recurrent state or a cache, if it has the axes of either.
bool add_state(Decoder& decoder, const std::string& name, DataType type,
               const std::vector<Dimension>& axes) {
  const std::string present = present_of(name, decoder.config);
  const auto sizes = axes | std::views::drop(1) | std::views::transform(&Dimension::size);
  if (name.starts_with("past.") && axes.size() >= 3 && axes[0].size <= 1 &&
      std::ranges::min(sizes) > 0) {
    decoder.recurrent.push_back({{name, present}, type, {1}});
    decoder.recurrent.back().shape.append_range(sizes);
    return true;
  }
  if (axes.size() != 4 || axes[1].size <= 0 || axes[cache_length_axis].size >= 0) return false;
  decoder.caches.push_back({{name, present}, type, axes[1].size, axes[3].size});
  return true;
}

}  // namespace

std::string source_output_for(const std::string& input) {
  constexpr std::string_view prefix = "past_key_values.";
  return input.starts_with(prefix) && input.contains(".encoder.")
             ? fmt::format("{}present.{}", cross_prefix, input.substr(prefix.size()))
             : "";
}

std::optional<Decoder> find_decoder(const onnx::GraphProto& graph, const DecoderConfig& config) {
  const auto has_output = [&](const std::string& name) {
    return std::ranges::contains(graph.output(), name, &onnx::ValueInfoProto::name);
  };
  const std::vector<ValueInfo> inputs = declared_inputs(graph);
  if (!has_output(config.logits) || !std::ranges::contains(inputs, config.tokens, &ValueInfo::name))
    return std::nullopt;
  Decoder decoder{.config = config};
  const bool has_encoder = has_output(SourceEncoder::result);
  for (const auto& [name, type] : inputs) {
    const std::vector<Dimension> axes = type.dimensions.value_or(std::vector<Dimension>());
    if (!is_number(type.element)) return std::nullopt;
    if (has_encoder &&
        (phase_of(name) != Phase::decoder || name == source_mask || name == position_list))
      continue;
    if (name == config.tokens || name == config.mask || name == config.positions) {
      // A model that also sees images has three positions for each token.
      const bool has_three = name == config.positions && axes.size() == 3 && axes[0].size == 3;
      if (axes.size() != 2 && !has_three) return std::nullopt;
    } else if (const std::string made = source_output_for(name); has_output(made)) {
      if (axes.size() != 4 || axes[1].size <= 0 || axes[3].size <= 0) return std::nullopt;
      decoder.source_caches.push_back(
          {{name, made}, type.element, axes[1].size, axes[3].size, axes[2].size});
    } else if (name == "num_logits_to_keep" || name == "logits_to_keep") {
      decoder.logit_count = name;
    } else if (name != decoder_flag) {
      if (!has_output(present_of(name, config)) || !add_state(decoder, name, type.element, axes))
        return std::nullopt;
    }
  }
  return decoder.caches.empty() ? std::nullopt : std::optional(decoder);
}

void measure_decoder(const Graph& graph, Decoder& decoder) {
  if (std::ranges::contains(decoder.caches, -1, &Decoder::Cache::size))
    find_head_sizes(graph, decoder);
  const std::string& logits = decoder.config.logits;
  std::vector<Dimension> axes = declared_dimensions(graph, graph.id_of(logits));
  if (axes.empty() || axes.back().size < 0) {
    axes = size_values(graph, decoder_shapes(graph, decoder, 1, 1))
               .types[graph.id_of(logits)]
               .dimensions.value_or(axes);
  }
  if (!axes.empty()) decoder.vocabulary = axes.back().size;
  std::optional<std::int64_t>& count = decoder.config.position_count;
  for (const auto& rows : {learned_positions(graph, decoder.vocabulary), rotary_positions(graph)}) {
    if (rows) count = std::min(*rows, count.value_or(*rows));
  }
}

InputShapes decoder_shapes(const Graph& graph, const Decoder& decoder, std::int64_t tokens,
                           std::int64_t past, std::size_t source_length) {
  InputShapes shapes;
  const auto source = static_cast<std::int64_t>(source_length);
  for (const ValueId id : graph.inputs()) {
    const std::string& name = graph[id].name;
    shapes[name] = Shape(declared_dimensions(graph, id).size(), 1);
    if (name == decoder.config.tokens || name == decoder.config.positions)
      shapes[name] = shapes[name].size() == 3 ? Shape{3, 1, tokens} : Shape{1, tokens};
    if (name == position_list) shapes[name] = {tokens};
    if (name == source_mask) shapes[name] = {1, source};
    if (name == decoder.config.mask) shapes[name] = {1, past + tokens};
  }
  for (const Decoder::Cache& cache : decoder.caches)
    shapes[cache.names.input] = {1, cache.heads, past, cache.size};
  for (const Decoder::Recurrent& kept : decoder.recurrent) shapes[kept.names.input] = kept.shape;
  for (const Decoder::Cache& cache : decoder.source_caches)
    shapes[cache.names.input] = {1, cache.heads, cache.length > 0 ? cache.length : source,
                                 cache.size};
  if (decoder.encoder) {
    for (const auto& [name, shape] : decoder.encoder->shapes(source_length)) shapes[name] = shape;
  }
  return shapes;
}

InputNumbers decoder_numbers(const Decoder& decoder, std::int64_t past) {
  return {{decoder_flag, past > 0 ? 1 : 0}, {decoder.logit_count, 1}, {first_logit_row, -1}};
}

NamedValues decoder_inputs(const Signature& signature, const Decoder& decoder,
                           std::span<const std::int64_t> tokens, std::int64_t past,
                           std::size_t source_length) {
  std::vector<std::int64_t> positions(tokens.size());
  std::ranges::iota(positions, past);
  const std::vector<std::int64_t> mask(past + tokens.size(), 1);
  const std::vector<std::int64_t> source_ones(source_length, 1);
  const std::map<std::string, std::span<const std::int64_t>> rows{
      {decoder.config.tokens, tokens},
      {decoder.config.positions, positions},
      {position_list, positions},
      {decoder.config.mask, mask},
      {source_mask, source_ones}};
  const InputNumbers numbers = decoder_numbers(decoder, past);
  NamedValues inputs;
  for (const auto* ports : {&signature.inputs, &signature.overridable}) {
    for (const auto& [name, id, type] : *ports) {
      if (const auto row = rows.find(name); row != rows.end())
        inputs.push_back({name, as_input_row(type, row->second)});
      if (const auto number = numbers.find(name); number != numbers.end())
        inputs.push_back({name, one_number(type, number->second)});
    }
  }
  return inputs;
}

State decoder_state(const Graph& graph, const Decoder& decoder) {
  State state;
  for (const Decoder::Cache& cache : decoder.caches) {
    StatePair& pair = state.pairs.emplace_back(find_state_pair(graph, cache.names, true));
    pair.initial_shape = {1, cache.heads, 0, cache.size};
    pair.length_axis = cache_length_axis;
  }
  for (const Decoder::Recurrent& kept : decoder.recurrent)
    state.pairs.emplace_back(find_state_pair(graph, kept.names, false)).initial_shape = kept.shape;
  for (const Decoder::Cache& cache : decoder.source_caches)
    state.pairs.emplace_back(find_state_pair(graph, cache.names, false)).is_source = true;
  return state;
}

}  // namespace stagepipe

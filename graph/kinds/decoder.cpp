#include "graph/kinds/decoder.h"

namespace stagepipe {
namespace {

constexpr std::string_view past_prefix = "past_key_values.";
constexpr int cache_length_axis = 2;

// [batch, heads, past, size].
bool is_cache(const ValueType& type) {
  if (!is_number(type.element) || !type.dimensions || type.dimensions->size() != 4) return false;
  const std::vector<Dimension>& axes = *type.dimensions;
  return axes[1].size > 0 && axes[cache_length_axis].size < 0 && axes[3].size > 0;
}

}  // namespace

std::vector<StateNames> find_decoder_caches(const onnx::GraphProto& graph) {
  const auto has_output = [&](const std::string& name) {
    return std::ranges::contains(graph.output(), name, &onnx::ValueInfoProto::name);
  };
  const std::vector<ValueInfo> inputs = declared_inputs(graph);
  if (!has_output("logits") || !std::ranges::contains(inputs, "input_ids", &ValueInfo::name))
    return {};
  std::vector<StateNames> caches;
  for (const auto& [name, type] : inputs) {
    if (name == decoder_flag) continue;
    if (name == "input_ids" || name == "attention_mask" || name == "position_ids") {
      if (!is_number(type.element) || !type.dimensions || type.dimensions->size() != 2) return {};
      continue;
    }
    if (!name.starts_with(past_prefix) || !is_cache(type)) return {};
    caches.push_back({name, "present." + name.substr(past_prefix.size())});
    if (!has_output(caches.back().output)) return {};
  }
  return caches;
}

InputShapes decoder_shapes(const Graph& graph, std::int64_t rows, std::int64_t tokens,
                           std::int64_t past) {
  InputShapes shapes;
  for (const ValueId id : graph.inputs()) {
    const std::string& name = graph[id].name;
    const std::vector<Dimension> axes = declared_dimensions(graph, id);
    if (name.starts_with(past_prefix)) {
      shapes[name] = {rows, axes[1].size, past, axes[3].size};
    } else {
      shapes[name] = {rows, name == "attention_mask" ? past + tokens : tokens};
    }
  }
  return shapes;
}

State decoder_state(const Graph& graph, const std::vector<StateNames>& caches) {
  State state{.is_decoder = true};
  const InputShapes empty = decoder_shapes(graph, 1, 1, 0);
  for (const StateNames& names : caches) {
    StatePair& pair = state.pairs.emplace_back(find_state_pair(graph, names, true));
    pair.initial_shape = empty.at(names.input);
    pair.length_axis = cache_length_axis;
  }
  return state;
}

}  // namespace stagepipe

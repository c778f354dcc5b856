#include "graph/sizes.h"

#include <algorithm>

#include "base/printable.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr std::uint64_t assumed_string_bytes = 64;

ValueTypes probe_all(const Graph& graph, const InputNumbers& numbers, Sizes& sizes) {
  std::vector<std::string> names;
  for (const Graph::ValueFacts& value : graph.values()) {
    if (value.origin == Graph::Origin::computed || value.origin == Graph::Origin::constant) {
      names.push_back(value.name);
    }
  }
  try {
    return probe(graph.model(), names,
                 {.input_shapes = sizes.input_shapes, .numbers = numbers, .keep_defaults = true});
  } catch (const Error& error) {
    sizes.shapes_refused = error.what();
  }
  try {
    return probe(graph.model(), names, {});
  } catch (const Error& error) {
    throw error.at(quote(graph.model().path.string()));
  }
}

ValueType find_type(const Graph::ValueFacts& value, const InputShapes& inputs, ValueTypes& probed) {
  if (value.dense != nullptr) return type_of(*value.dense);
  if (value.sparse != nullptr) {
    return fixed_type(data_type_from_onnx(value.sparse->values().data_type()),
                      {value.sparse->dims().begin(), value.sparse->dims().end()});
  }
  if (value.origin != Graph::Origin::input) return std::move(probed[value.name]);
  const ValueType declared = from_onnx(value.declared->type());
  const auto shape = inputs.find(value.name);
  return shape == inputs.end() ? declared : fixed_type(declared.element, shape->second);
}

std::uint64_t guess_bytes(const Graph& graph, const Sizes& sizes, const Graph::ValueFacts& value) {
  if (value.origin == Graph::Origin::input) return 0;
  const bool computed = value.origin == Graph::Origin::computed;
  std::uint64_t largest = 0;
  for (const ValueId id :
       (computed ? graph.nodes() : graph.constant_nodes())[value.producer].reads) {
    if (!computed || !graph[id].is_fixed()) largest = std::max(largest, sizes.bytes[id]);
  }
  return largest;
}

}  // namespace

Sizes size_values(const Graph& graph, const InputShapes& input_shapes,
                  const InputNumbers& numbers) {
  Sizes sizes{.input_shapes = input_shapes,
              .types = PerValue<ValueType>(graph),
              .bytes = PerValue<std::uint64_t>(graph)};
  ValueTypes probed = probe_all(graph, numbers, sizes);
  for (std::uint32_t index = 0; index < graph.values().size(); ++index) {
    const ValueId id{index};
    const ValueType& type = sizes.types[id] = find_type(graph[id], input_shapes, probed);
    const std::optional<std::size_t> count = type.fixed_shape().and_then(element_count);
    if (graph[id].dense != nullptr) {
      sizes.bytes[id] = weight_bytes(*graph[id].dense);
    } else if (count) {
      // Computed fp16 values are fp32 in ONNX Runtime, and in frames.
      const bool is_wide =
          type.element == DataType::fp16 && graph[id].origin == Graph::Origin::computed;
      sizes.bytes[id] = type.element == DataType::string
                            ? *count * assumed_string_bytes
                            : tensor_bytes(is_wide ? DataType::fp32 : type.element, *count);
    } else if (graph[id].sparse == nullptr) {
      sizes.bytes[id] = guess_bytes(graph, sizes, graph[id]);
      sizes.unsized.push_back(id);
    }
  }
  return sizes;
}

}  // namespace stagepipe

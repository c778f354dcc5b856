#include "graph/input_shapes.h"

#include <set>
#include <unordered_set>

#include "base/printable.h"
#include "base/words.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

std::int64_t default_size(const std::string& dimension, std::size_t axis, std::size_t rank) {
  const std::string name = lowercase(dimension);
  if (name.contains("batch")) return 1;
  if (name.contains("seq") || name.contains("len")) return 128;
  if (axis == 0) return 1;
  if (name.contains("channel") || (rank == 4 && axis == 1)) return 3;
  return rank == 4 || name.contains("height") || name.contains("width") ? 224 : 128;
}

void check_names(const std::vector<ValueInfo>& declared, const InputSizes& choices) {
  std::set<std::string> inputs;
  std::set<std::string> dimensions;
  for (const auto& [name, type] : declared) {
    inputs.insert(name);
    for (const Dimension& dimension : type.dimensions.value_or(std::vector<Dimension>())) {
      if (!dimension.name.empty()) dimensions.insert(dimension.name);
    }
  }
  const auto check = [](const auto& chosen, const std::set<std::string>& known, const char* what) {
    for (const auto& [name, size] : chosen) {
      if (known.contains(name)) continue;
      std::vector<std::string> names;
      names.reserve(known.size());
      for (const std::string& other : known) names.push_back(quote(other));
      fail(ErrorKind::invalid, "the model has no {} {}; it has {}", what, quote(name), list(names));
    }
  };
  check(choices.shapes, inputs, "input");
  check(choices.dimensions, dimensions, "input dimension named");
}

}  // namespace

std::vector<ValueInfo> declared_inputs(const onnx::GraphProto& graph) {
  const auto weights = weight_names(graph) | std::ranges::to<std::unordered_set>();
  std::vector<ValueInfo> inputs;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (!weights.contains(input.name())) inputs.push_back({input.name(), from_onnx(input.type())});
  }
  return inputs;
}

InputShapes choose_input_shapes(const Graph& graph, const InputSizes& choices) {
  return choose_input_shapes(declared_inputs(graph.model().proto.graph()), choices);
}

InputShapes choose_input_shapes(const std::vector<ValueInfo>& inputs, const InputSizes& choices,
                                Defaults defaults) {
  check_names(inputs, choices);
  InputShapes shapes = choices.shapes;
  std::map<std::string, std::int64_t> named = choices.dimensions;

  // A chosen shape also settles its named dimensions for the other inputs.
  for (const auto& [name, shape] : choices.shapes) {
    const ValueType& type = std::ranges::find(inputs, name, &ValueInfo::name)->type;
    if (!type.allows(shape)) {
      fail(ErrorKind::invalid, "input {} has shape {}, so it cannot be {}", quote(name),
           type.format_dimensions(), format_shape(shape));
    }
    const std::vector<Dimension> dimensions = type.dimensions.value_or(std::vector<Dimension>());
    for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
      named.try_emplace(dimensions[axis].name, shape[axis]);
    }
  }
  for (const auto& [input, type] : inputs) {
    if (!type.dimensions || shapes.contains(input)) continue;
    const std::vector<Dimension> dimensions = type.dimensions.value_or(std::vector<Dimension>());
    const auto is_settled = [&](const Dimension& each) {
      return each.size >= 0 || (!each.name.empty() && named.contains(each.name));
    };
    if (defaults == Defaults::none && !std::ranges::all_of(dimensions, is_settled)) continue;
    Shape& shape = shapes[input];
    for (const auto& [size, name] : dimensions) {
      const std::int64_t fallback = default_size(name, shape.size(), dimensions.size());
      if (size >= 0) {
        shape.push_back(size);
      } else {
        shape.push_back(name.empty() ? fallback : named.try_emplace(name, fallback).first->second);
      }
    }
  }
  for (const auto& [name, shape] : shapes) {
    if (element_count(shape)) continue;
    fail(ErrorKind::invalid, "input {} cannot have shape {}", quote(name), format_shape(shape));
  }
  return shapes;
}

}  // namespace stagepipe

#include "runtime/graph/input_shapes.h"

#include <set>

#include "runtime/text/printable.h"
#include "runtime/text/words.h"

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

void check_names(const Graph& graph, const SizeChoices& choices) {
  std::set<std::string> inputs;
  std::set<std::string> dimensions;
  for (const ValueId id : graph.inputs()) {
    inputs.insert(graph[id].name);
    const ValueType type = from_onnx(graph[id].declared->type());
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

InputShapes choose_input_shapes(const Graph& graph, const SizeChoices& choices) {
  check_names(graph, choices);
  InputShapes shapes = choices.shapes;
  std::map<std::string, std::int64_t> named = choices.dimensions;

  // A chosen shape also settles its named dimensions for the other inputs.
  for (const auto& [name, shape] : choices.shapes) {
    const ValueType type = from_onnx(graph[graph.id_of(name)].declared->type());
    if (!type.allows(shape)) {
      fail(ErrorKind::invalid, "input {} has shape {}, so it cannot be {}", quote(name),
           type.format_dimensions(), format_shape(shape));
    }
    for (std::size_t axis = 0; type.dimensions && axis < shape.size(); ++axis) {
      named.try_emplace((*type.dimensions)[axis].name, shape[axis]);
    }
  }
  for (const ValueId id : graph.inputs()) {
    const ValueType type = from_onnx(graph[id].declared->type());
    if (!type.dimensions || shapes.contains(graph[id].name)) continue;
    Shape& shape = shapes[graph[id].name];
    for (const auto& [size, name] : *type.dimensions) {
      const std::int64_t fallback = default_size(name, shape.size(), type.dimensions->size());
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

#include "graph/kinds/state.h"

#include <ranges>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "graph/sizes.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

Shape first_guess(const Graph& graph, ValueId input, const InputSizes& sizes) {
  const ValueType type = from_onnx(graph[input].declared->type());
  if (const auto given = sizes.shapes.find(graph[input].name); given != sizes.shapes.end())
    return given->second;
  if (!type.dimensions || !is_number(type.element)) {
    fail(ErrorKind::invalid,
         "--state: input {} must be a tensor of numbers with a known rank; --shape gives one",
         quote(graph[input].name));
  }
  Shape shape;
  for (const auto& [size, name] : *type.dimensions) {
    const auto given = sizes.dimensions.find(name);
    shape.push_back(size >= 0 ? size : 1);
    if (given != sizes.dimensions.end()) shape.back() = given->second;
  }
  return shape;
}

void find_growth(const Graph& graph, const Sizes& sizes, StatePair& pair) {
  const ValueType& next = sizes.types[pair.output];
  const std::vector<Dimension> declared = declared_dimensions(graph, pair.input);
  const std::vector<Dimension> declared_next = declared_dimensions(graph, pair.output);
  bool suits = next.element == sizes.types[pair.input].element &&
               (!next.dimensions || next.dimensions->size() == pair.initial_shape.size());
  for (int axis = 0; suits && axis < std::ssize(pair.initial_shape); ++axis) {
    const std::int64_t size = next.dimensions ? (*next.dimensions)[axis].size : -1;
    const Dimension dimension = declared.empty() ? Dimension() : declared[axis];
    const std::string name = lowercase(dimension.name);
    const bool is_renamed = axis < std::ssize(declared_next) &&
                            declared_next[axis].name != dimension.name && !name.contains("batch");
    const bool seems_to_grow = dimension.size < 0 && (pair.initial_shape[axis] == 0 || is_renamed ||
                                                      name.contains("past") ||
                                                      name.contains("seq") || name.contains("len"));
    const bool grows = size < 0 ? seems_to_grow : size != pair.initial_shape[axis];
    if (!grows) continue;
    suits = dimension.size < 0 && pair.length_axis < 0;
    pair.length_axis = axis;
  }
  if (!suits) {
    fail(ErrorKind::invalid, "--state: output {} is {} {}, which input {} cannot take next",
         quote(graph[pair.output].name), datatype_of(next), next.format_dimensions(),
         quote(graph[pair.input].name));
  }
}

}  // namespace

std::vector<Dimension> declared_dimensions(const Graph& graph, ValueId id) {
  return from_onnx(graph[id].declared->type()).dimensions.value_or(std::vector<Dimension>());
}

StatePair find_state_pair(const Graph& graph, const StateNames& names, bool may_lend_shape) {
  const auto input =
      std::ranges::find(graph.inputs(), names.input, [&](ValueId id) { return graph[id].name; });
  const auto output = std::ranges::find(graph.outputs(), names.output, &Graph::Output::name);
  if (input == graph.inputs().end())
    fail(ErrorKind::invalid,
         "--state: the model has no input {} that is not a weight; `stagepipe inspect` lists them",
         quote(names.input));
  if (output == graph.outputs().end() || graph[output->id].origin != Graph::Origin::computed) {
    fail(ErrorKind::invalid,
         "--state: the model computes no output {}; `stagepipe inspect` lists them",
         quote(names.output));
  }
  const Position producer = graph[output->id].producer;
  StatePair pair{.input = *input, .output = output->id, .begin = producer, .end = producer + 1};
  for (Position position = 0; position < graph.nodes().size(); ++position) {
    const Graph::Node& node = graph.nodes()[position];
    const bool reads_input = std::ranges::contains(node.reads, pair.input);
    if (reads_input && may_lend_shape && is_standard(*node.proto, "Shape")) {
      pair.shape_readers.push_back(position);
    } else if (reads_input || std::ranges::contains(node.reads, pair.output)) {
      pair.begin = std::min(pair.begin, position);
      pair.end = std::max(pair.end, position + 1);
    }
  }
  return pair;
}

State paired_state(const Graph& graph, const std::vector<StateNames>& names,
                   const InputSizes& sizes) {
  State state;
  for (const StateNames& each : names) {
    StatePair pair = find_state_pair(graph, each, false);
    if (std::ranges::contains(state.pairs, pair.input, &StatePair::input) ||
        std::ranges::contains(state.pairs, pair.output, &StatePair::output)) {
      fail(ErrorKind::invalid, "--state: {} or {} is in two pairs", quote(each.input),
           quote(each.output));
    }
    pair.initial_shape = first_guess(graph, pair.input, sizes);
    state.pairs.push_back(std::move(pair));
  }
  const Sizes found = size_values(graph, paired_shapes(graph, state, sizes, 0));
  for (auto [pair, given] : std::views::zip(state.pairs, names)) {
    find_growth(graph, found, pair);
    if (pair.length_axis >= 0 && !given.starts_at_given_shape)
      pair.initial_shape[pair.length_axis] = 0;
  }
  return state;
}

InputShapes paired_shapes(const Graph& graph, const State& state, InputSizes sizes,
                          std::int64_t length) {
  for (const StatePair& pair : state.pairs) {
    Shape& shape = sizes.shapes[graph[pair.input].name] = pair.initial_shape;
    if (pair.length_axis >= 0) shape[pair.length_axis] = length;
  }
  return choose_input_shapes(graph, sizes);
}

}  // namespace stagepipe

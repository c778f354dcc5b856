#include "graph/passes/division_guard.h"

#include <algorithm>
#include <limits>

#include <onnx/shape_inference/implementation.h>

#include "base/printable.h"
#include "graph/probe.h"
#include "model/marks.h"
#include "model/node_writer.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr std::string_view check_prefix = "divisor check of ";

// ONNX Runtime renames the nodes of a branch that it inlines; this still shows in the message.
constexpr std::int64_t failing_index = 0x0D1F'1DE0'0000;

bool is_division(const onnx::NodeProto& node) {
  return (is_standard(node, "Div") || is_standard(node, "Mod")) && node.input_size() == 2 &&
         node.output_size() == 1;
}

bool is_safe_divisor(const onnx::TensorProto& tensor) {
  const DataType type = data_type_from_onnx(tensor.data_type());
  if (!is_integer(type)) return true;
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) return false;
  const std::size_t width = element_bits(type) / 8;
  for (std::string_view rest = tensor.raw_data(); !rest.empty();
       rest.remove_prefix(std::min(width, rest.size()))) {
    const std::string_view element = rest.substr(0, width);
    if (element == std::string(width, '\0') || element == std::string(width, '\xFF')) return false;
  }
  const auto is_unsafe = [](auto number) { return number == 0 || std::cmp_equal(number, -1); };
  return std::ranges::none_of(tensor.int32_data(), is_unsafe) &&
         std::ranges::none_of(tensor.int64_data(), is_unsafe) &&
         std::ranges::none_of(tensor.uint64_data(), is_unsafe);
}

// What one graph can see: its own values, then those of the graphs around it.
struct Scope {
  std::unordered_map<std::string, DataType> types;
  std::unordered_map<std::string, bool> safe_divisors;

  [[nodiscard]] Scope inside(const onnx::GraphProto& graph) const {
    Scope scope = *this;

    for (const auto* declarations : {&graph.input(), &graph.value_info(), &graph.output()}) {
      for (const onnx::ValueInfoProto& info : *declarations) {
        const DataType type = from_onnx(info.type()).element;
        if (type != DataType::undefined) scope.types[info.name()] = type;
      }
    }
    const auto note_constant = [&](const std::string& name, const onnx::TensorProto& tensor) {
      scope.types[name] = data_type_from_onnx(tensor.data_type());
      scope.safe_divisors[name] = is_safe_divisor(tensor);
    };
    for (const onnx::TensorProto& weight : graph.initializer())
      note_constant(weight.name(), weight);
    for (const onnx::NodeProto& node : graph.node()) {
      if (is_standard(node, "Constant") && node.output_size() == 1 && node.attribute_size() == 1 &&
          node.attribute(0).has_t()) {
        note_constant(node.output(0), node.attribute(0).t());
      }
    }
    for (const onnx::ValueInfoProto& input : graph.input()) scope.safe_divisors.erase(input.name());
    return scope;
  }

  [[nodiscard]] bool may_trap(const onnx::NodeProto& node) const {
    if (!is_division(node)) return false;
    const auto constant = safe_divisors.find(node.input(1));
    return constant == safe_divisors.end() || !constant->second;
  }

  // Both operands and the result have one type, so any of them tells it.
  [[nodiscard]] DataType type_of(const onnx::NodeProto& division) const {
    for (const std::string& name : {division.output(0), division.input(0), division.input(1)}) {
      if (const auto found = types.find(name); found != types.end()) return found->second;
    }
    return DataType::undefined;
  }
};

// Returns the checked divisor. It uses only what every opset since 7 has for int64.
std::string write_guard(NodeWriter writer, const onnx::NodeProto& division, DataType type) {
  const std::string divisor = writer.cast(division.input(1), DataType::int64);
  std::string bad = writer.add("Equal", {divisor, writer.constant(0)});
  if (type == DataType::int32 || type == DataType::int64) {
    const std::int64_t lowest = type == DataType::int32 ? std::numeric_limits<std::int32_t>::min()
                                                        : std::numeric_limits<std::int64_t>::min();
    const std::string dividend = writer.cast(division.input(0), DataType::int64);
    const std::string is_lowest = writer.add("Equal", {dividend, writer.constant(lowest)});
    const std::string is_minus_one = writer.add("Equal", {divisor, writer.constant(-1)});
    bad = writer.add("Or", {bad, writer.add("And", {is_lowest, is_minus_one})});
  }
  // Index 0 gives 0, and the other is out of range.
  const std::string index =
      writer.add("Mul", {writer.cast(bad, DataType::int64), writer.constant(failing_index)});
  const std::string zero = writer.add("Gather", {writer.constant({0}, {1}), index});
  writer.last().set_name(std::string(check_prefix) + division.name());
  return writer.cast(writer.add("Add", {divisor, zero}), type);
}

// `typed` is a copy of `graph` that declares the types of its values.
void guard_graph(onnx::GraphProto& graph, const onnx::GraphProto& typed, const Scope& outer) {
  const Scope scope = outer.inside(typed);
  NodeList nodes;
  for (int index = 0; index < graph.node_size(); ++index) {
    onnx::NodeProto& node = *graph.mutable_node(index);
    const std::vector<onnx::GraphProto*> inner = subgraphs(node);
    for (std::size_t i = 0; i < inner.size(); ++i) {
      guard_graph(*inner[i], *subgraphs(typed.node(index))[i], scope);
    }
    if (scope.may_trap(node) && is_integer(scope.type_of(node))) {
      node.set_input(
          1, write_guard({graph, nodes, node.output(0) + guard_infix}, node, scope.type_of(node)));
    }
    nodes.Add(std::move(node));
  }
  graph.mutable_node()->Swap(&nodes);
}

bool holds_division(const onnx::GraphProto& outer) {
  bool found = false;
  for_each_graph(outer, [&](const onnx::GraphProto& graph) {
    found = found || std::ranges::any_of(graph.node(), is_division);
  });
  return found;
}

}  // namespace

void guard_divisions(Model& model) {
  const onnx::GraphProto& graph = model.proto.graph();
  if (!holds_division(graph)) return;

  // ONNX Runtime types the main graph, whatever its operators; from there, ONNX types subgraphs.
  onnx::ModelProto typed = model.proto;
  for (const auto& [name, input] : model.overridable) *typed.mutable_graph()->add_input() = input;
  const Scope scope = Scope().inside(typed.graph());
  std::vector<std::string> untyped;
  bool in_subgraphs = false;
  for (const onnx::NodeProto& node : graph.node()) {
    if (scope.may_trap(node) && scope.type_of(node) == DataType::undefined) {
      untyped.push_back(node.output(0));
    }
    if (std::ranges::none_of(subgraphs(node), [](auto* inner) { return holds_division(*inner); })) {
      continue;
    }
    in_subgraphs = true;
    for (const std::string_view name : names_read(node)) {
      if (!scope.types.contains(std::string(name))) untyped.emplace_back(name);
    }
  }

  if (!untyped.empty()) {
    for (const auto& [name, type] : probe(model, untyped, {.fold_constants = false})) {
      if (!type.is_tensor()) continue;
      onnx::ValueInfoProto& info = *typed.mutable_graph()->add_value_info();
      info.set_name(name);
      *info.mutable_type() = to_onnx({.element = type.element});
    }
  }
  unmark_nodes(typed);
  if (in_subgraphs) onnx::shape_inference::InferShapes(typed);
  guard_graph(*model.proto.mutable_graph(), typed.graph(), Scope());
}

std::optional<std::string> guarded_division(std::string_view node, std::string_view reason) {
  if (!reason.contains(std::to_string(failing_index))) return std::nullopt;
  if (!node.starts_with(check_prefix)) return "a Div or Mod node in a branch";
  return "node " + quote(node.substr(check_prefix.size()));
}

}  // namespace stagepipe

#include "graph/drawing.h"

#include "base/dot_label.h"
#include "base/error.h"
#include "graph/input_shapes.h"
#include "model/walk.h"

namespace stagepipe {

std::string draw_graph(const onnx::GraphProto& graph, ValueTypes types) {
  for (const auto* declarations : {&graph.input(), &graph.value_info(), &graph.output()}) {
    for (const onnx::ValueInfoProto& info : *declarations) {
      if (ValueType& type = types[info.name()]; !type.dimensions) type = from_onnx(info.type());
    }
  }
  std::string dot = "digraph model {\n  node [fontname=Helvetica]; edge [fontname=Helvetica];\n";
  std::size_t count = 0;
  const auto add = [&](std::string_view style, const std::vector<std::string>& lines) {
    dot += fmt::format("  n{} [{}, {}];\n", count, style, dot_label(lines));
    return count++;
  };

  std::unordered_map<std::string_view, std::size_t> makers;
  const std::vector<ValueInfo> inputs = declared_inputs(graph);
  for (const ValueInfo& input : inputs) makers[input.name] = add("shape=ellipse", {input.name});
  for (const std::string_view name : weight_names(graph)) {
    makers[name] = add("shape=ellipse, style=filled, fillcolor=lightgrey", {std::string(name)});
  }
  for (const onnx::TensorProto& weight : graph.initializer())
    types[weight.name()] = type_of(weight);
  std::size_t box = count;
  for (const onnx::NodeProto& node : graph.node()) {
    const std::size_t number = add("shape=box", {node.op_type(), node.name()});
    for (const std::string& output : node.output()) makers[output] = number;
  }

  const auto add_edge = [&](std::string_view value, std::size_t to) {
    const auto maker = makers.find(value);
    if (maker == makers.end()) return;
    const ValueType& type = types[std::string(value)];
    dot += fmt::format("  n{} -> n{} [{}];\n", maker->second, to,
                       dot_label({type.dimensions ? type.format_dimensions() : ""}));
  };
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string_view name : names_read(node)) add_edge(name, box);
    ++box;
  }
  for (const onnx::ValueInfoProto& output : graph.output()) {
    add_edge(output.name(), add("shape=ellipse, peripheries=2", {output.name()}));
  }
  return dot + "}\n";
}

}  // namespace stagepipe

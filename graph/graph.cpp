#include "graph/graph.h"

#include <algorithm>
#include <array>
#include <set>

#include "model/walk.h"

namespace stagepipe {
namespace {

// Whether copies of it on several ranks are sure to give the same result.
bool is_repeatable(const onnx::NodeProto& node) {
  constexpr std::array random{
      "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
      "Multinomial",  "Bernoulli",        "Dropout"};
  if (node.domain() == "com.microsoft") return node.op_type().ends_with("uantizeLinear");
  return is_standard(node, node.op_type()) && subgraphs(node).empty() &&
         !std::ranges::contains(random, node.op_type());
}

}  // namespace

Graph::Graph(Model model) : model_(std::move(model)) {
  const onnx::GraphProto& graph = model_.proto.graph();
  for (const onnx::ValueInfoProto& input : graph.input()) {
    inputs_.push_back(add_value(input.name(), Origin::input));
    values_.back().declared = &input;
  }
  for (const onnx::TensorProto& weight : graph.initializer()) {
    add_value(weight.name(), Origin::weight);
    values_.back().dense = &weight;
  }
  for (const onnx::SparseTensorProto& weight : graph.sparse_initializer()) {
    add_value(weight.values().name(), Origin::weight);
    values_.back().sparse = &weight;
  }
  for (const auto& [name, declared] : model_.overridable) {
    ValueFacts& weight = values_[std::to_underlying(id_of(name))];
    weight.overridable = true;
    weight.declared = &declared;
  }
  std::set<std::string> output_names;
  for (const onnx::ValueInfoProto& output : graph.output()) output_names.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    // Some stage has to make each output, even one that depends on no input.
    const bool makes_output = std::ranges::any_of(
        node.output(), [&](const std::string& name) { return output_names.contains(name); });
    add_node(node, !makes_output && is_repeatable(node));
  }
  for (const onnx::ValueInfoProto& output : graph.output()) {
    if (output_names.erase(output.name()) > 0)
      outputs_.push_back({output.name(), id_of(output.name())});
  }
  for (const auto* declarations : {&graph.output(), &graph.value_info()}) {
    for (const onnx::ValueInfoProto& info : *declarations) {
      const auto id = ids_.find(info.name());
      if (id == ids_.end()) continue;
      ValueFacts& value = values_[std::to_underlying(id->second)];
      if (value.declared == nullptr) value.declared = &info;
    }
  }
}

ValueId Graph::add_value(const std::string& name, Origin origin) {
  const auto id = static_cast<ValueId>(values_.size());
  values_.push_back({.name = name, .origin = origin, .phase = phase_of(name)});
  ids_[name] = id;
  return id;
}

void Graph::add_node(const onnx::NodeProto& proto, bool may_be_constant) {
  Node node{.proto = &proto};
  for (const std::string_view name : names_read(proto))
    node.reads.push_back(id_of(std::string(name)));
  const bool constant = may_be_constant && std::ranges::all_of(node.reads, [&](ValueId id) {
                          return (*this)[id].is_fixed() && !(*this)[id].overridable;
                        });
  node.phase = phase_of(output_of(proto, 0));
  for (const ValueId id : node.reads) {
    if (!(*this)[id].is_fixed()) node.phase = (*this)[id].phase;
  }
  std::vector<Node>& nodes = constant ? constant_nodes_ : nodes_;
  for (const std::string& name : proto.output()) {
    if (name.empty()) continue;
    node.outputs.push_back(add_value(name, constant ? Origin::constant : Origin::computed));
    values_.back().producer = nodes.size();
    values_.back().phase = node.phase;
  }
  nodes.push_back(std::move(node));
}

std::vector<ValueId> Graph::fixed_values_behind(Position begin, Position end) const {
  std::vector<ValueId> pending;
  for (Position position = begin; position < end; ++position)
    pending.append_range(nodes_[position].reads);
  std::set<ValueId> found;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    const ValueFacts& value = (*this)[id];
    if (value.is_fixed() && found.insert(id).second && value.origin == Origin::constant) {
      pending.append_range(constant_nodes_[value.producer].reads);
    }
  }
  return {found.begin(), found.end()};
}

}  // namespace stagepipe

#include "graph/cut/stage_model.h"

#include <set>

#include "model/marks.h"

namespace stagepipe {
namespace {

// ONNX's checker wants a rank for each of a model's inputs and outputs.
onnx::ValueInfoProto declare(const Graph& graph, const Sizes& sizes, const ValueTypes& probed,
                             ValueId id, bool is_models_own) {
  const Graph::ValueFacts& value = graph[id];
  if (value.declared != nullptr &&
      (!sizes.types[id].is_tensor() ||
       (is_models_own && value.declared->type().tensor_type().has_shape()))) {
    return *value.declared;
  }
  const auto found = probed.find(value.name);
  ValueType type =
      found != probed.end() ? found->second : ValueType{.element = sizes.types[id].element};
  const auto& planned = sizes.types[id].dimensions;
  if (!type.dimensions && planned) type.dimensions.emplace(planned->size());
  onnx::ValueInfoProto info;
  info.set_name(value.name);
  *info.mutable_type() = to_onnx(type);
  return info;
}

void list_outputs(const Graph& graph, onnx::ModelProto& first) {
  for (std::size_t index = 0; index < graph.outputs().size(); ++index) {
    onnx::StringStringEntryProto& entry = *first.add_metadata_props();
    entry.set_key(fmt::format("stagepipe.output.{}", index));
    entry.set_value(graph.outputs()[index].name);
  }
}

void declare_result(const Graph& graph, ValueId id, onnx::GraphProto& part) {
  if (graph[id].declared != nullptr) *part.add_value_info() = *graph[id].declared;
}

}  // namespace

std::set<ValueId> values_read(std::span<const Graph::Node> nodes) {
  std::set<ValueId> read;
  for (const Graph::Node& node : nodes) read.insert_range(node.reads);
  return read;
}

onnx::ModelProto start_model(const Graph& graph, Position begin, Position end) {
  const onnx::ModelProto& whole = graph.model().proto;
  onnx::ModelProto model;
  model.set_ir_version(whole.ir_version());
  model.set_producer_name("stagepipe");
  *model.mutable_opset_import() = whole.opset_import();
  *model.mutable_functions() = whole.functions();
  onnx::GraphProto& part = *model.mutable_graph();
  part.set_name("stage");
  std::set<std::size_t> constant_nodes;
  for (const ValueId id : graph.fixed_values_behind(begin, end)) {
    const Graph::ValueFacts& value = graph[id];
    if (value.dense != nullptr) *part.add_initializer() = *value.dense;
    if (value.sparse != nullptr) *part.add_sparse_initializer() = *value.sparse;
    if (value.origin == Graph::Origin::constant) constant_nodes.insert(value.producer);
  }
  for (const std::size_t index : constant_nodes)
    *part.add_node() = *graph.constant_nodes()[index].proto;
  return model;
}

ValueTypes probe_live_values(const Graph& graph, const Liveness& liveness,
                             const std::vector<Position>& positions) {
  std::set<std::string> names;
  for (const Position position : positions) {
    if (position == graph.nodes().size()) continue;
    for (const ValueId id : liveness.live_at(position)) {
      if (graph[id].origin == Graph::Origin::computed) names.insert(graph[id].name);
    }
  }
  return names.empty() ? ValueTypes() : probe(graph.model(), {names.begin(), names.end()}, {});
}

std::vector<onnx::ModelProto> standalone_stages(const Graph& graph, const Sizes& sizes,
                                                const std::vector<Position>& cuts) {
  const Liveness liveness(graph);
  const ValueTypes probed = probe_live_values(graph, liveness, cuts);
  std::vector<onnx::ModelProto> stages;
  for (std::size_t stage = 0; stage + 1 < cuts.size(); ++stage) {
    const Position begin = cuts[stage];
    const Position end = cuts[stage + 1];
    const auto nodes = std::span(graph.nodes()).subspan(begin, end - begin);
    onnx::GraphProto& part = *stages.emplace_back(start_model(graph, begin, end)).mutable_graph();
    const auto port = [&](ValueId id) {
      const bool is_models_own =
          graph[id].origin == Graph::Origin::input || liveness.is_live(id, graph.nodes().size());
      return declare(graph, sizes, probed, id, is_models_own);
    };
    const std::set<ValueId> read = values_read(nodes);
    for (const ValueId id : liveness.live_at(begin)) {
      if (graph[id].is_fixed()) continue;
      if (stage == 0 || nodes.empty() || read.contains(id)) *part.add_input() = port(id);
      if (nodes.empty()) *part.add_output() = port(id);
    }
    for (const ValueId id : graph.fixed_values_behind(begin, end)) {
      if (graph[id].overridable) *part.add_input() = *graph[id].declared;
    }
    for (const Graph::Node& node : nodes) {
      *part.add_node() = *node.proto;
      for (const ValueId id : node.outputs) {
        if (liveness.is_live(id, end))
          *part.add_output() = port(id);
        else
          declare_result(graph, id, part);
      }
    }
  }
  std::ranges::for_each(stages, unmark_nodes);
  list_outputs(graph, stages.front());
  return stages;
}

}  // namespace stagepipe

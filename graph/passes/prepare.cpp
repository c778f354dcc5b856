#include "graph/passes/prepare.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/passes/division_guard.h"
#include "model/graph_edits.h"
#include "model/marks.h"
#include "model/sort.h"
#include "model/value_type.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

// So that every error and every cut can name its node.
void name_nodes(onnx::GraphProto& graph) {
  std::unordered_set<std::string> taken;
  for (const onnx::NodeProto& node : graph.node()) taken.insert(node.name());
  std::unordered_set<std::string> seen{""};
  int index = 0;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!seen.insert(node.name()).second) {
      std::string name =
          fmt::format("{}_{}", node.name().empty() ? node.op_type() : node.name(), index);
      while (!taken.insert(name).second) name += '_';
      node.set_name(name);
    }
    ++index;
  }
}

void make_constants_initializers(onnx::GraphProto& graph) {
  NodeList kept;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_standard(node, "Constant") && node.output_size() == 1 && node.attribute_size() == 1 &&
        node.attribute(0).has_t()) {
      onnx::TensorProto& weight = *graph.add_initializer();
      weight.Swap(node.mutable_attribute(0)->mutable_t());
      weight.set_name(node.output(0));
    } else {
      kept.Add(std::move(node));
    }
  }
  graph.mutable_node()->Swap(&kept);
}

// Some stage has to make each output.
void copy_weights_that_are_outputs(Model& model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  const auto weights = weight_names(graph) | std::ranges::to<std::unordered_set<std::string>>();
  std::unordered_map<std::string, std::string> renamed;
  for (const onnx::ValueInfoProto& output : graph.output()) {
    if (weights.contains(output.name())) renamed[output.name()] = output.name() + "/weight";
  }
  if (renamed.empty()) return;
  const auto outputs = graph.output();
  rename_values(graph, renamed);
  *graph.mutable_output() = outputs;
  for (const auto& [output, weight] : std::map(renamed.begin(), renamed.end())) {
    *graph.add_node() = make_node("Identity", {weight}, output);
    model.overridable.erase(output);
  }
}

// ONNX Runtime has no Identity for elements of less than a byte, and drops such a node unseen.
void drop_copies_of_packed_weights(Model& model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  std::unordered_map<std::string, std::string> sources;
  for (const onnx::TensorProto& weight : graph.initializer()) {
    const std::size_t bits = element_bits(type_of(weight).element);
    if (bits > 0 && bits < 8) sources[weight.name()] = weight.name();
  }
  if (sources.empty()) return;
  google::protobuf::erase_if(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    const bool drops =
        is_standard(node, "Identity") && sources.contains(input_of(node, 0)) &&
        !std::ranges::contains(graph.output(), node.output(0), &onnx::ValueInfoProto::name);
    if (drops) sources.emplace(node.output(0), sources.at(node.input(0)));
    return drops;
  });
  google::protobuf::erase_if(*graph.mutable_value_info(), [&](const onnx::ValueInfoProto& info) {
    return sources.contains(info.name());
  });
  rename_values(graph, sources);
}

// A step can be stopped only between nodes, so no loop may go round without one.
void give_loops_a_node(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!is_standard(node, "Loop")) continue;
    for (onnx::GraphProto* body : subgraphs(node)) {
      if (body->input_size() < 2 || body->output().empty() || body->node_size() > 0) continue;
      onnx::ValueInfoProto& condition = *body->mutable_output(0);
      *body->add_node() = make_node("Identity", {condition.name()}, condition.name() + "/again");
      condition.set_name(condition.name() + "/again");
    }
  }
}

void prepare(Model& model, const FixedInputs& fixed) {
  apply_operators(model);
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  if (graph.output().empty()) fail(ErrorKind::invalid, "its graph has no outputs");
  model.fixed_inputs = fix_inputs(graph, fixed);
  make_constants_initializers(graph);
  drop_weights_from_inputs(model);
  copy_weights_that_are_outputs(model);
  for_each_graph(graph, give_loops_a_node);
  for_each_graph(graph, name_nodes);
  sort_nodes(graph);
  drop_copies_of_packed_weights(model);
  guard_divisions(model);
}

}  // namespace

Model prepare_model(Model stored, const FixedInputs& fixed) {
  blaming(stored.path, [&] { prepare(stored, fixed); });
  return stored;
}

}  // namespace stagepipe

#include "runtime/first_difference.h"

#include "base/printable.h"
#include "runtime/unsplit_model.h"
#include "stagepipe/session.h"
#include "tensor/compare.h"

namespace stagepipe {

namespace {

std::string name_node(const onnx::NodeProto& node) {
  return fmt::format("node {} ({})", quote(node.name()), printable(node.op_type()));
}

bool draws_without_seed(const onnx::NodeProto& node) {
  const std::string& type = node.op_type();
  return (type.starts_with("Random") || type == "Bernoulli" || type == "Multinomial") &&
         !std::ranges::contains(node.attribute(), "seed", &onnx::AttributeProto::name);
}

}  // namespace

std::string find_first_difference(const std::filesystem::path& path, const Operators& operators,
                                  const NamedValues& inputs) {
  Model model = read_stored_model(path);
  model.operators = operators;
  const auto& nodes = model.proto.graph().node();
  if (const auto random = std::ranges::find_if(nodes, draws_without_seed); random != nodes.end()) {
    return name_node(*random) +
           " draws random numbers, so the model differs on each run, split or not; give it a seed "
           "attribute";
  }

  NamedValues ours;
  Session session(path, {.one_node_per_step = true});
  for (const OperatorSet::Library& library : operators->libraries())
    session.load_op_library(library.path);
  std::ignore = session.run(
      inputs, [&](const std::string& name, const Value& value) { ours.push_back({name, value}); });

  onnx::GraphProto& graph = *model.proto.mutable_graph();
  std::unordered_map<std::string, const onnx::NodeProto*> makers;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) makers[output] = &node;
  }
  std::erase_if(ours, [&](const NamedValue& value) { return !makers.contains(value.name); });
  graph.clear_output();
  for (const NamedValue& value : ours) graph.add_output()->set_name(value.name);

  const NamedValues theirs = UnsplitModel(model).run(inputs);
  for (const auto& [actual, expected] : std::views::zip(ours, theirs)) {
    if (const auto same = compare(actual.value, expected.value); !same) {
      return fmt::format("the first value that differs is {}, from {}: {}", quote(actual.name),
                         name_node(*makers.at(actual.name)), same.error());
    }
  }
  return "run whole and one node at a time, no value differs; so suspect --max-batch, or else "
         "rounding in fused kernels";
}

}  // namespace stagepipe

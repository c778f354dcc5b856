#include "runtime/session/first_difference.h"

#include "runtime/session/unsplit_model.h"
#include "runtime/text/printable.h"
#include "runtime/value/compare.h"
#include "stagepipe/session.h"

namespace stagepipe {

std::string find_first_difference(const std::filesystem::path& path, const Operators& operators,
                                  const NamedValues& inputs) {
  NamedValues ours;
  Session session(path, {.one_node_per_step = true});
  for (const OperatorSet::Library& library : operators->libraries())
    session.load_op_library(library.path);
  std::ignore = session.run(
      inputs, [&](const std::string& name, const Value& value) { ours.push_back({name, value}); });

  Model model = read_stored_model(path);
  model.operators = operators;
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
      const onnx::NodeProto& maker = *makers.at(actual.name);
      const bool is_random = maker.op_type().starts_with("Random") ||
                             maker.op_type() == "Bernoulli" || maker.op_type() == "Multinomial";
      return fmt::format("the first value that differs is {}, from node {} ({}): {}",
                         quote(actual.name), quote(maker.name()), printable(maker.op_type()),
                         is_random ? "it draws random numbers, so the model differs on each run, "
                                     "split or not; give the node a seed attribute"
                                   : same.error());
    }
  }
  return "run whole and one node at a time, no value differs; so suspect --max-batch, or else "
         "rounding in fused kernels";
}

}  // namespace stagepipe

#include "graph/passes/packing/rotary_switch.h"

#include <algorithm>
#include <ranges>

#include "base/printable.h"
#include "model/walk.h"

namespace stagepipe {

std::optional<RotarySwitch> find_rotary_switch(const Trials& trials, const std::string& table) {
  const onnx::NodeProto* node = trials.producer(table);
  if (node == nullptr || !is_standard(*node, "If")) return std::nullopt;
  const onnx::NodeProto* test = trials.producer(node->input(0));
  if (test == nullptr || (!is_standard(*test, "Greater") && !is_standard(*test, "GreaterOrEqual")))
    decline("{} picks rotary tables by an unknown rule", describe_node(*node));
  return RotarySwitch{node, test->input(0), test->input(1), is_standard(*test, "GreaterOrEqual")};
}

std::int64_t RotarySwitch::last_short_length(const Trials& trials) const {
  const std::vector<double> numbers = to_doubles(trials.constant(limit));
  if (!trials.is_length(length) || numbers.size() != 1 || !is_integer(trials.type(limit)))
    decline("{} picks rotary tables by something other than the length", describe_node(*node));
  return static_cast<std::int64_t>(std::clamp(numbers[0], 0.0, 1e15)) - (includes_limit ? 1 : 0);
}

const onnx::TensorProto& RotarySwitch::table(const Trials& trials, const std::string& name,
                                             bool is_long) const {
  const onnx::GraphProto& branch =
      find_attribute(*node, is_long ? "then_branch" : "else_branch")->g();
  const auto index = std::ranges::find(node->output(), name) - node->output().begin();
  std::string source = branch.output().at(static_cast<int>(index)).name();
  const onnx::TensorProto* found = nullptr;
  for (const onnx::NodeProto& inner : branch.node() | std::views::reverse) {
    if (output_of(inner, 0) != source) continue;
    if (is_standard(inner, "Identity")) source = inner.input(0);
    if (is_standard(inner, "Constant") && find_attribute(inner, "value") != nullptr)
      found = &find_attribute(inner, "value")->t();
  }
  for (const onnx::GraphProto* graph : {&branch, &trials.graph().model().proto.graph()}) {
    const auto weight = std::ranges::find(graph->initializer(), source, &onnx::TensorProto::name);
    if (found == nullptr && weight != graph->initializer().end()) found = &*weight;
  }
  if (found == nullptr || found->dims_size() != 2)
    decline("{} computes the rotary table {}", describe_node(*node), quote(name));
  return *found;
}

}  // namespace stagepipe

#include "graph/passes/fixed_inputs.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/printable.h"
#include "model/graph_edits.h"
#include "model/tensor_proto.h"
#include "model/value_type.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

onnx::TensorProto make_constant(const onnx::ValueInfoProto& input, std::int64_t number) {
  const ValueType type = from_onnx(input.type());
  const Shape shape(type.dimensions ? type.dimensions->size() : 0, 1);
  if ((type.element != DataType::boolean && !is_integer(type.element)) || !type.allows(shape)) {
    fail(ErrorKind::invalid,
         "--fix-input takes an input of one boolean or integer, and {} is {} {}",
         quote(input.name()), name_of(type.element), type.format_dimensions());
  }
  const bool holds = visit_element(type.element, [&]<class Element>() {
    if constexpr (std::is_integral_v<Element>)
      return static_cast<std::int64_t>(static_cast<Element>(number)) == number;
    else
      return false;
  });
  if (!holds)
    fail(ErrorKind::invalid, "input {} is {}, which cannot hold {}", quote(input.name()),
         name_of(type.element), number);
  return to_tensor(input.name(), one_number(type, number));
}

// A branch may use names that the graph around it uses later.
void avoid_names(onnx::GraphProto& branch, std::unordered_set<std::string>& taken) {
  std::unordered_map<std::string, std::string> renamed;
  for (const std::string& name : names_made(branch)) {
    std::string free = name;
    while (!taken.insert(free).second) free += "/branch";
    if (free != name) renamed[name] = free;
  }
  rename_values(branch, renamed);
}

class BranchInliner {
 public:
  BranchInliner(onnx::GraphProto& graph, const FixedInputs& fixed)
      : graph_(graph), taken_(names_made(graph)) {
    for (const auto& [name, number] : fixed) flags_[name] = number != 0;
  }

  void add(NodeList nodes) {
    for (onnx::NodeProto& node : nodes) {
      const auto flag = node.input().empty() ? flags_.end() : flags_.find(node.input(0));
      if (flag != flags_.end() && is_standard(node, "If") && inline_branch(node, flag->second))
        continue;
      if (flag != flags_.end() && passes_flag_on(node)) {
        const bool truth = flag->second != is_standard(node, "Not");
        flags_[node.output(0)] = truth;
      }
      *graph_.add_node() = std::move(node);
    }
  }

 private:
  bool inline_branch(onnx::NodeProto& node, bool flag) {
    const auto attribute =
        std::ranges::find(*node.mutable_attribute(), flag ? "then_branch" : "else_branch",
                          &onnx::AttributeProto::name);
    if (attribute == node.mutable_attribute()->end() ||
        attribute->g().output_size() != node.output_size())
      return false;
    onnx::GraphProto& branch = *attribute->mutable_g();
    avoid_names(branch, taken_);
    graph_.mutable_initializer()->MergeFrom(branch.initializer());
    graph_.mutable_sparse_initializer()->MergeFrom(branch.sparse_initializer());
    graph_.mutable_value_info()->MergeFrom(branch.value_info());
    for (int i = 0; i < node.output_size(); ++i) {
      if (!node.output(i).empty())
        *branch.add_node() = make_node("Identity", {branch.output(i).name()}, node.output(i));
    }
    add(std::move(*branch.mutable_node()));
    return true;
  }

  onnx::GraphProto& graph_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, bool> flags_;
};

}  // namespace

bool passes_flag_on(const onnx::NodeProto& node) {
  const auto is = [&](std::string_view op_type) { return is_standard(node, op_type); };
  const bool casts_to_bool = is("Cast") && integer_attribute(node, "to") == onnx::TensorProto::BOOL;
  return node.output_size() == 1 &&
         (casts_to_bool || is("Identity") || is("Not") || is("Squeeze") || is("Reshape"));
}

std::vector<onnx::TensorProto> fix_inputs(onnx::GraphProto& graph, const FixedInputs& fixed) {
  std::vector<onnx::TensorProto> constants;
  for (const auto& [name, number] : fixed) {
    const auto input = std::ranges::find(graph.input(), name, &onnx::ValueInfoProto::name);
    if (input == graph.input().end())
      fail(ErrorKind::invalid, "--fix-input: there is no input {}", quote(name));
    const auto stored = std::ranges::find(graph.initializer(), name, &onnx::TensorProto::name);
    if (stored != graph.initializer().end()) graph.mutable_initializer()->erase(stored);
    *graph.add_initializer() = constants.emplace_back(make_constant(*input, number));
    graph.mutable_input()->erase(input);
  }
  if (fixed.empty()) return constants;
  BranchInliner inliner(graph, fixed);
  inliner.add(std::exchange(*graph.mutable_node(), NodeList()));
  return constants;
}

}  // namespace stagepipe

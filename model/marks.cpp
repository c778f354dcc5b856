#include "model/marks.h"

#include "base/error.h"
#include "base/printable.h"
#include "model/functions.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr std::string_view prefix = "registered:";

bool is_in_guard(const onnx::NodeProto& node) {
  return node.output_size() == 1 && node.output(0).contains(guard_infix);
}

}  // namespace

const Operator* find_operator(const onnx::ModelProto& model, const OperatorSet& operators,
                              const std::string& domain, const std::string& type) {
  if (domain.empty() || domain == "ai.onnx") return operators.find("", type, standard_opset(model));
  const auto opset =
      std::ranges::find(model.opset_import(), domain, &onnx::OperatorSetIdProto::domain);
  return operators.find(domain, type, opset == model.opset_import().end() ? 1 : opset->version());
}

void mark_nodes(onnx::ModelProto& model, const OperatorSet& operators) {
  if (operators.all().empty()) return;
  for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (is_in_guard(node) ||
          find_operator(model, operators, node.domain(), node.op_type()) == nullptr)
        continue;
      if (!subgraphs(node).empty()) {
        fail(ErrorKind::invalid,
             "node {} ({}) has a subgraph, which a registered operator cannot run",
             quote(node.name()), printable(node.op_type()));
      }
      node.set_domain(std::string(prefix) + node.domain());
    }
  });
}

void unmark_nodes(onnx::ModelProto& model) {
  for_each_graph(*model.mutable_graph(), [](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (const std::optional<std::string> domain = marked_domain(node)) node.set_domain(*domain);
    }
  });
}

std::optional<std::string> marked_domain(const onnx::NodeProto& node) {
  if (!node.domain().starts_with(prefix)) return std::nullopt;
  return node.domain().substr(prefix.size());
}

void apply_operators(Model& model) {
  google::protobuf::erase_if(
      *model.proto.mutable_functions(), [&](const onnx::FunctionProto& function) {
        return find_operator(model.proto, *model.operators, function.domain(), function.name()) !=
               nullptr;
      });
  inline_functions(model.proto);
  mark_nodes(model.proto, *model.operators);
}

}  // namespace stagepipe

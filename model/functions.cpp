#include "model/functions.h"

#include <onnx/inliner/inliner.h>

#include "base/error.h"
#include "base/printable.h"
#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

using Attributes = std::map<std::string, onnx::AttributeProto>;

// An attribute that refers to one that is not given is left out.
void resolve_references(NodeList& nodes, const Attributes& given) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::GraphProto* graph : subgraphs(node))
      resolve_references(*graph->mutable_node(), given);
    google::protobuf::erase_if(*node.mutable_attribute(), [&](const onnx::AttributeProto& each) {
      return !each.ref_attr_name().empty() && !given.contains(each.ref_attr_name());
    });
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.ref_attr_name().empty()) continue;
      onnx::AttributeProto value = given.at(attribute.ref_attr_name());
      value.set_name(attribute.name());
      attribute = std::move(value);
    }
  }
}

// ONNX's inliner ignores a function's default attributes. So each call gets a copy of its function
// with the attributes written in, in `copies`.
void specialise_calls(NodeList& nodes, const onnx::ModelProto& model,
                      std::vector<onnx::FunctionProto>& copies, int depth) {
  constexpr int max_depth = 100;
  for (onnx::NodeProto& node : nodes) {
    for (onnx::GraphProto* graph : subgraphs(node))
      specialise_calls(*graph->mutable_node(), model, copies, depth);
    const auto called =
        std::ranges::find_if(model.functions(), [&](const onnx::FunctionProto& each) {
          return each.domain() == node.domain() && each.name() == node.op_type() &&
                 each.overload() == node.overload();
        });
    if (called == model.functions().end()) continue;
    if (depth == max_depth)
      fail(ErrorKind::invalid, "function {} calls itself", quote(node.op_type()));
    Attributes given;
    for (const onnx::AttributeProto& fallback : called->attribute_proto())
      given[fallback.name()] = fallback;
    for (const onnx::AttributeProto& attribute : node.attribute())
      given[attribute.name()] = attribute;
    onnx::FunctionProto copy = *called;
    resolve_references(*copy.mutable_node(), given);
    specialise_calls(*copy.mutable_node(), model, copies, depth + 1);
    copy.set_overload(fmt::format("call {}", copies.size()));
    node.set_overload(copy.overload());
    copies.push_back(std::move(copy));
  }
}

}  // namespace

// ONNX inlines a function only if it imports the model's own opsets. A valid one that names others
// has the same operators in both, and ONNX Runtime reads it by the model's too.
void inline_functions(onnx::ModelProto& model) {
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::OperatorSetIdProto& opset : *function.mutable_opset_import()) {
      const auto own = std::ranges::find(model.opset_import(), opset.domain(),
                                         &onnx::OperatorSetIdProto::domain);
      if (own == model.opset_import().end())
        *model.add_opset_import() = opset;
      else
        opset = *own;
    }
  }
  if (std::ranges::any_of(model.functions(), &onnx::FunctionProto::attribute_proto_size)) {
    std::vector<onnx::FunctionProto> copies;
    specialise_calls(*model.mutable_graph()->mutable_node(), model, copies, 0);
    model.mutable_functions()->Assign(copies.begin(), copies.end());
  }
  if (model.functions_size() > 0) onnx::inliner::InlineLocalFunctions(model);
}

}  // namespace stagepipe

#include "model/graph_edits.h"

#include <algorithm>

#include "model/walk.h"

namespace stagepipe {
namespace {

onnx::AttributeProto& new_attribute(onnx::NodeProto& node, const std::string& name,
                                    onnx::AttributeProto::AttributeType type) {
  remove_attribute(node, name);
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

}  // namespace

onnx::NodeProto make_node(const std::string& op_type, const std::vector<std::string>& inputs,
                          const std::string& output) {
  onnx::NodeProto node;
  node.set_op_type(op_type);
  node.set_name(output);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(output);
  return node;
}

void set_attribute(onnx::NodeProto& node, const std::string& name, std::int64_t number) {
  new_attribute(node, name, onnx::AttributeProto::INT).set_i(number);
}

void set_float_attribute(onnx::NodeProto& node, const std::string& name, float number) {
  new_attribute(node, name, onnx::AttributeProto::FLOAT).set_f(number);
}

void set_list_attribute(onnx::NodeProto& node, const std::string& name,
                        const std::vector<std::int64_t>& numbers) {
  new_attribute(node, name, onnx::AttributeProto::INTS)
      .mutable_ints()
      ->Assign(numbers.begin(), numbers.end());
}

void remove_attribute(onnx::NodeProto& node, const std::string& name) {
  google::protobuf::erase_if(*node.mutable_attribute(),
                             [&](const onnx::AttributeProto& each) { return each.name() == name; });
}

void import_domain(onnx::ModelProto& model, const std::string& domain) {
  if (std::ranges::contains(model.opset_import(), domain, &onnx::OperatorSetIdProto::domain))
    return;
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(1);
}

void drop_unread_weights(onnx::GraphProto& graph) {
  std::unordered_set<std::string_view> read;
  for (const onnx::NodeProto& node : graph.node()) read.insert_range(names_read(node));
  google::protobuf::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto& weight) {
    return !read.contains(weight.name());
  });
}

void rename_values(onnx::GraphProto& graph,
                   const std::unordered_map<std::string, std::string>& names) {
  const auto rename = [&](std::string& name) {
    if (const auto found = names.find(name); found != names.end()) name = found->second;
  };
  for_each_graph(graph, [&](onnx::GraphProto& each) {
    for (auto* declarations :
         {each.mutable_input(), each.mutable_value_info(), each.mutable_output()}) {
      for (onnx::ValueInfoProto& info : *declarations) rename(*info.mutable_name());
    }
    for (onnx::TensorProto& weight : *each.mutable_initializer()) rename(*weight.mutable_name());
    for (onnx::SparseTensorProto& weight : *each.mutable_sparse_initializer())
      rename(*weight.mutable_values()->mutable_name());
    for (onnx::NodeProto& node : *each.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), rename);
      std::ranges::for_each(*node.mutable_output(), rename);
    }
  });
}

}  // namespace stagepipe

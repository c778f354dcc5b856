#include "model/walk.h"

#include <algorithm>
#include <unordered_set>

#include "base/printable.h"

namespace stagepipe {
namespace {

void add_attribute_tensors(onnx::NodeProto& node, std::vector<onnx::TensorProto*>& tensors) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
    for (onnx::TensorProto& tensor : *attribute.mutable_tensors()) tensors.push_back(&tensor);
  }
}

void add_graph_tensors(onnx::GraphProto& outer, std::vector<onnx::TensorProto*>& tensors) {
  for_each_graph(outer, [&](onnx::GraphProto& graph) {
    for (onnx::TensorProto& weight : *graph.mutable_initializer()) tensors.push_back(&weight);
    for (onnx::SparseTensorProto& sparse : *graph.mutable_sparse_initializer()) {
      tensors.push_back(sparse.mutable_values());
      tensors.push_back(sparse.mutable_indices());
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) add_attribute_tensors(node, tensors);
  });
}

std::vector<std::string_view> names_captured(const onnx::GraphProto& graph) {
  const std::unordered_set<std::string> own = names_made(graph);
  std::vector<std::string_view> captured;
  const auto note = [&](std::string_view name) {
    if (!own.contains(std::string(name))) captured.push_back(name);
  };
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string_view name : names_read(node)) note(name);
  }
  for (const onnx::ValueInfoProto& output : graph.output()) note(output.name());
  return captured;
}

}  // namespace

bool is_standard(const onnx::NodeProto& node, std::string_view op_type) {
  return node.op_type() == op_type && (node.domain().empty() || node.domain() == "ai.onnx");
}

std::int64_t standard_opset(const onnx::ModelProto& model) {
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (opset.domain().empty() || opset.domain() == "ai.onnx") return opset.version();
  }
  return 0;
}

std::vector<const onnx::GraphProto*> subgraphs(const onnx::NodeProto& node) {
  std::vector<const onnx::GraphProto*> graphs;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) graphs.push_back(&attribute.g());
    for (const onnx::GraphProto& graph : attribute.graphs()) graphs.push_back(&graph);
  }
  return graphs;
}

std::vector<onnx::GraphProto*> subgraphs(onnx::NodeProto& node) {
  std::vector<onnx::GraphProto*> graphs;
  for (const onnx::GraphProto* graph : subgraphs(std::as_const(node))) {
    graphs.push_back(const_cast<onnx::GraphProto*>(graph));
  }
  return graphs;
}

std::vector<onnx::TensorProto*> all_tensors(onnx::ModelProto& model) {
  std::vector<onnx::TensorProto*> tensors;
  add_graph_tensors(*model.mutable_graph(), tensors);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node()) {
      add_attribute_tensors(node, tensors);
      for (onnx::GraphProto* graph : subgraphs(node)) add_graph_tensors(*graph, tensors);
    }
  }
  return tensors;
}

std::vector<std::string_view> weight_names(const onnx::GraphProto& graph) {
  std::vector<std::string_view> names;
  for (const onnx::TensorProto& weight : graph.initializer()) names.emplace_back(weight.name());
  for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
    names.emplace_back(sparse.values().name());
  }
  return names;
}

std::unordered_set<std::string> names_made(const onnx::GraphProto& graph) {
  std::unordered_set<std::string> names;
  for (const std::string_view name : weight_names(graph)) names.emplace(name);
  for (const onnx::ValueInfoProto& input : graph.input()) names.insert(input.name());
  for (const onnx::NodeProto& node : graph.node())
    names.insert(node.output().begin(), node.output().end());
  names.erase("");
  return names;
}

std::vector<std::string_view> names_read(const onnx::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const onnx::GraphProto* graph : subgraphs(node)) names.append_range(names_captured(*graph));
  std::unordered_set<std::string_view> seen{""};
  std::erase_if(names, [&](std::string_view name) { return !seen.insert(name).second; });
  return names;
}

std::uint64_t weight_bytes(const onnx::TensorProto& tensor) {
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  const std::optional<std::size_t> count = element_count(shape);
  if (!count) {
    fail(ErrorKind::invalid, "weight {} has the impossible shape {}", quote(tensor.name()),
         format_shape(shape));
  }
  std::uint64_t bytes = tensor_bytes(data_type_from_onnx(tensor.data_type()), *count);
  for (const std::string& string : tensor.string_data())
    bytes += sizeof(std::string) + string.size();
  return bytes;
}

std::uint64_t inner_weight_bytes(const onnx::NodeProto& node) {
  std::uint64_t bytes = 0;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_t()) bytes += weight_bytes(attribute.t());
    // Tree ensembles and the like keep their parameters in lists. Short ones are just settings.
    const std::uint64_t listed = attribute.floats_size() * sizeof(float) +
                                 attribute.ints_size() * sizeof(std::int64_t) +
                                 attribute.strings_size() * sizeof(std::string);
    if (listed > 256) bytes += listed;
  }
  for (const onnx::GraphProto* graph : subgraphs(node)) {
    for (const onnx::TensorProto& weight : graph->initializer()) bytes += weight_bytes(weight);
    for (const onnx::NodeProto& inner : graph->node()) bytes += inner_weight_bytes(inner);
  }
  return bytes;
}

bool is_contrib(const onnx::NodeProto& node, std::string_view op_type) {
  return node.op_type() == op_type && node.domain() == "com.microsoft";
}

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

std::int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name,
                               std::int64_t absent) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute == nullptr ? absent : attribute->i();
}

float float_attribute(const onnx::NodeProto& node, std::string_view name, float absent) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute == nullptr ? absent : attribute->f();
}

std::string input_of(const onnx::NodeProto& node, int index) {
  return index < node.input_size() ? node.input(index) : "";
}

std::string output_of(const onnx::NodeProto& node, int index) {
  return index < node.output_size() ? node.output(index) : "";
}

std::string describe_node(const onnx::NodeProto& node) {
  return fmt::format("node {} ({})", quote(node.name()), printable(node.op_type()));
}

}  // namespace stagepipe

#include "model/facts.h"

#include "base/error.h"
#include "base/printable.h"
#include "base/watched_file.h"
#include "model/external_data.h"
#include "model/tensor_proto.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

void count_tensor(const onnx::TensorProto& tensor, ModelInfo& info) {
  info.parameter_count += element_count({tensor.dims().begin(), tensor.dims().end()}).value_or(0);
  info.weight_bytes += weight_bytes(tensor) - tensor.string_data_size() * sizeof(std::string);
}

void count_graph(const onnx::GraphProto& graph, ModelInfo& info);

void count_node(const onnx::NodeProto& node, ModelInfo& info) {
  ++info.node_count;
  ++info.op_histogram[is_standard(node, node.op_type()) ? node.op_type()
                                                        : node.domain() + "." + node.op_type()];
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_t() && is_standard(node, "Constant")) count_tensor(attribute.t(), info);
  }
  for (const onnx::GraphProto* inner : subgraphs(node)) count_graph(*inner, info);
}

void count_graph(const onnx::GraphProto& graph, ModelInfo& info) {
  for (const onnx::TensorProto& weight : graph.initializer()) count_tensor(weight, info);
  for (const onnx::SparseTensorProto& weight : graph.sparse_initializer())
    count_tensor(weight.values(), info);
  for (const onnx::NodeProto& node : graph.node()) count_node(node, info);
}

Buffer map_file(const Model& model, const std::string& location) {
  const auto file = std::make_shared<WatchedFile>(model.folder / location);
  if (file->fingerprint() != model.files.at(location)) {
    fail(ErrorKind::model_changed, "{} has changed since the model was opened", quote(location));
  }
  return WatchedFile::map(file);
}

}  // namespace

Metadata metadata_of(const onnx::ModelProto& model) {
  Metadata metadata{.producer = model.producer_name(),
                    .producer_version = model.producer_version(),
                    .ir_version = model.ir_version(),
                    .domain = model.domain(),
                    .model_version = model.model_version(),
                    .graph_name = model.graph().name(),
                    .doc_string = model.doc_string()};
  for (const auto& opset : model.opset_import())
    metadata.opsets[opset.domain() == "ai.onnx" ? "" : opset.domain()] = opset.version();
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

ModelInfo info_of(const onnx::ModelProto& model) {
  ModelInfo info;
  count_graph(model.graph(), info);
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const onnx::NodeProto& node : function.node()) count_node(node, info);
  }
  return info;
}

std::map<std::string, Weight> weights_of(const Model& model) {
  std::map<std::string, Buffer> files;
  const auto pool = std::make_shared<Pool>();
  const auto bytes_of = [&](const onnx::TensorProto& tensor) {
    const std::optional<ExternalRange> range = external_range(tensor);
    if (!range) return value_of(tensor, *pool).bytes;
    Buffer& file = files[range->location];
    if (file.size() == 0) file = map_file(model, range->location);
    return file.slice(range->offset, range->length);
  };
  std::map<std::string, Weight> weights;
  for_each_graph(model.proto.graph(), [&](const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      const auto bytes = std::make_shared<Buffer>(bytes_of(tensor));
      weights.try_emplace(tensor.name(), data_type_from_onnx(tensor.data_type()),
                          Shape(tensor.dims().begin(), tensor.dims().end()), bytes->span(), bytes);
    }
  });
  return weights;
}

}  // namespace stagepipe

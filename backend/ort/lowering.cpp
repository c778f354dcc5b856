#include "backend/ort/lowering.h"

#include "base/error.h"
#include "model/external_data.h"
#include "model/graph_edits.h"
#include "model/marks.h"
#include "model/node_writer.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

std::string pack(onnx::NodeProto node, const std::filesystem::path& folder) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (!attribute.has_t() || !external_range(attribute.t())) continue;
    std::string bytes;
    read_external_data(attribute.t(), folder, [&](std::string_view piece) { bytes += piece; });
    attribute.mutable_t()->set_raw_data(std::move(bytes));
  }
  return node.SerializeAsString();
}

void lower(const onnx::NodeProto& node, const Operator& registered, std::string packed,
           NodeList& nodes) {
  const auto is_given = [](const std::string& name) { return !name.empty(); };
  const auto first_output = std::ranges::find_if(node.output(), is_given);
  if (first_output == node.output().end()) return;
  const std::string& stem = *first_output;

  onnx::NodeProto lowered;
  lowered.set_name(node.name());
  lowered.set_domain(lowered_domain);
  lowered.set_op_type(lowered_type(registered));
  onnx::AttributeProto& attribute = *lowered.add_attribute();
  attribute.set_name(packed_attribute);
  attribute.set_type(onnx::AttributeProto::STRING);
  attribute.set_s(std::move(packed));
  for (const std::string& input : node.input() | std::views::filter(is_given))
    lowered.add_input(input);
  for (int i = 0, count = lowered.input_size(); i < count; ++i) {
    lowered.add_input(fmt::format("{}/shape of input {}", stem, i));
    *nodes.Add() = make_node("Shape", {lowered.input(i)}, lowered.input(count + i));
  }
  for (int i = 0; i < node.output_size(); ++i)
    lowered.add_output(fmt::format("{}/result {}", stem, i));
  *nodes.Add() = lowered;
  for (int i = 0; i < node.output_size(); ++i) {
    if (!is_given(node.output(i))) continue;
    onnx::NodeProto& result = *nodes.Add() =
        make_node(result_type, {lowered.output(i)}, node.output(i));
    result.set_name(lowered.output(i));
    result.set_domain(lowered_domain);
  }
}

void require_opset(onnx::ModelProto& model, const std::string& domain, std::int64_t version) {
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(version);
}

}  // namespace

std::string lowered_type(const Operator& registered) {
  return fmt::format("{}:{}:{}", registered.type, registered.domain, registered.opset);
}

void lower_marked_nodes(onnx::ModelProto& model, const OperatorSet& operators,
                        const std::filesystem::path& folder) {
  if (operators.all().empty()) return;
  for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
    NodeList nodes;
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      const std::optional<std::string> domain = marked_domain(node);
      const Operator* registered =
          domain ? find_operator(model, operators, *domain, node.op_type()) : nullptr;
      if (registered != nullptr) {
        lower(node, *registered, pack(node, folder), nodes);
      } else {
        nodes.Add(std::move(node));
      }
    }
    graph.mutable_node()->Swap(&nodes);
  });
  require_opset(model, lowered_domain, 1);
  if (standard_opset(model) == 0) require_opset(model, "", 13);
}

std::string serialize_for_ort(onnx::ModelProto proto, const Model& model) {
  lower_marked_nodes(proto, *model.operators, model.folder);
  return proto.SerializeAsString();
}

}  // namespace stagepipe

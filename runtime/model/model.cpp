#include "runtime/model/model.h"

#include <unordered_set>

#include <onnx/inliner/inliner.h>

#include "runtime/error.h"
#include "runtime/model/division_guard.h"
#include "runtime/model/external_data.h"
#include "runtime/model/not_onnx.h"
#include "runtime/model/sort.h"
#include "runtime/model/walk.h"
#include "runtime/model/wire_scan.h"
#include "runtime/text/printable.h"

namespace stagepipe {
namespace {

// So that every error and every cut can name its node.
void name_nodes(onnx::GraphProto& graph) {
  std::unordered_set<std::string> taken;
  for (const onnx::NodeProto& node : graph.node()) taken.insert(node.name());
  std::unordered_set<std::string> seen{""};
  int index = 0;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!seen.insert(node.name()).second) {
      std::string name =
          fmt::format("{}_{}", node.name().empty() ? node.op_type() : node.name(), index);
      while (!taken.insert(name).second) name += '_';
      node.set_name(name);
    }
    ++index;
  }
}

void make_constants_initializers(onnx::GraphProto& graph) {
  google::protobuf::RepeatedPtrField<onnx::NodeProto> kept;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_standard(node, "Constant") && node.output_size() == 1 && node.attribute_size() == 1 &&
        node.attribute(0).has_t()) {
      onnx::TensorProto& weight = *graph.add_initializer();
      weight.Swap(node.mutable_attribute(0)->mutable_t());
      weight.set_name(node.output(0));
    } else {
      kept.Add(std::move(node));
    }
  }
  graph.mutable_node()->Swap(&kept);
}

// Before IR version 4, every initializer had to be listed as an input too.
void drop_weights_from_inputs(onnx::ModelProto& model) {
  model.set_ir_version(std::max<std::int64_t>(model.ir_version(), 4));
  for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
    std::unordered_set<std::string_view> weights;
    for (const std::string_view name : weight_names(graph)) weights.insert(name);
    google::protobuf::erase_if(*graph.mutable_input(), [&](const onnx::ValueInfoProto& input) {
      return weights.contains(input.name());
    });
  });
}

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
  if (model.functions_size() > 0) onnx::inliner::InlineLocalFunctions(model);
}

// A step can be stopped only between nodes, so no loop may go round without one.
void give_loops_a_node(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!is_standard(node, "Loop")) continue;
    for (onnx::GraphProto* body : subgraphs(node)) {
      if (body->input_size() < 2 || body->output().empty() || body->node_size() > 0) continue;
      onnx::ValueInfoProto& condition = *body->mutable_output(0);
      *body->add_node() = make_node("Identity", {condition.name()}, condition.name() + "/again");
      condition.set_name(condition.name() + "/again");
    }
  }
}

void prepare(Model& model) {
  inline_functions(model.proto);
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  if (graph.output().empty()) fail(ErrorKind::invalid, "its graph has no outputs");
  for_each_graph(graph, give_loops_a_node);
  for_each_graph(graph, name_nodes);
  make_constants_initializers(graph);
  drop_weights_from_inputs(model.proto);
  sort_nodes(graph);
  guard_divisions(model);
}

}  // namespace

bool Model::keeps_inline(const onnx::TensorProto& tensor) {
  const bool is_list = tensor.data_type() == onnx::TensorProto::INT64 && tensor.dims_size() == 1;
  return weight_bytes(tensor) <= (is_list ? 256_KiB : max_inline_bytes);
}

Model read_model(const std::filesystem::path& path) {
  WatchedFile file(path);
  Model model{.path = path, .fingerprint = file.fingerprint()};
  const ScanResult scan = scan_model(file);
  if (!scan || !model.proto.ParseFromString(*scan) || !model.proto.has_graph() ||
      model.proto.opset_import().empty()) {
    const bool cut_short =
        scan ? model.proto.has_ir_version() : scan.error() == ScanFault::cut_short;
    fail(ErrorKind::invalid, "{} {}", quote(path.string()), explain_not_onnx(file, cut_short));
  }
  try {
    resolve_external_data(model);
    prepare(model);
  } catch (const std::exception& exception) {
    throw Error(ErrorKind::invalid, to_error(exception).what()).at(quote(path.string()));
  }
  return model;
}

}  // namespace stagepipe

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

void prepare(Model& model) {
  if (model.proto.functions_size() > 0) onnx::inliner::InlineLocalFunctions(model.proto);
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  if (graph.output().empty()) fail(ErrorKind::invalid, "its graph has no outputs");
  for_each_graph(graph, name_nodes);
  make_constants_initializers(graph);
  drop_weights_from_inputs(model.proto);
  sort_nodes(graph);
  guard_divisions(model);
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  const WatchedFile file(path);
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

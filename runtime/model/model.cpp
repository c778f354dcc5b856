#include "runtime/model/model.h"

#include <ranges>
#include <unordered_set>

#include "runtime/error.h"
#include "runtime/model/division_guard.h"
#include "runtime/model/external_data.h"
#include "runtime/model/functions.h"
#include "runtime/model/graph_edits.h"
#include "runtime/model/not_onnx.h"
#include "runtime/model/sort.h"
#include "runtime/model/walk.h"
#include "runtime/model/wire_scan.h"
#include "runtime/operators/lowering.h"
#include "runtime/operators/marks.h"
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
  NodeList kept;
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

// Some stage has to make each output.
void copy_weights_that_are_outputs(Model& model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  const auto weights = weight_names(graph) | std::ranges::to<std::unordered_set<std::string>>();
  std::unordered_map<std::string, std::string> renamed;
  for (const onnx::ValueInfoProto& output : graph.output()) {
    if (weights.contains(output.name())) renamed[output.name()] = output.name() + "/weight";
  }
  if (renamed.empty()) return;
  const auto outputs = graph.output();
  rename_values(graph, renamed);
  *graph.mutable_output() = outputs;
  for (const auto& [output, weight] : std::map(renamed.begin(), renamed.end())) {
    *graph.add_node() = make_node("Identity", {weight}, output);
    model.overridable.erase(output);
  }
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

void prepare(Model& model, const FixedInputs& fixed) {
  apply_operators(model);
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  if (graph.output().empty()) fail(ErrorKind::invalid, "its graph has no outputs");
  model.fixed_inputs = fix_inputs(graph, fixed);
  make_constants_initializers(graph);
  drop_weights_from_inputs(model);
  copy_weights_that_are_outputs(model);
  for_each_graph(graph, give_loops_a_node);
  for_each_graph(graph, name_nodes);
  sort_nodes(graph);
  guard_divisions(model);
}

onnx::ModelProto parse_without_weights(const WatchedFile& file, const std::filesystem::path& path) {
  const ScanResult scan = scan_model(file);
  onnx::ModelProto proto;
  if (scan && proto.ParseFromString(*scan) && proto.has_graph() && !proto.opset_import().empty())
    return proto;
  const bool cut_short = scan ? proto.has_ir_version() : scan.error() == ScanFault::cut_short;
  fail(ErrorKind::invalid, "{} {}", quote(path.string()), explain_not_onnx(file, cut_short));
}

// Whatever goes wrong in `work` is the fault of the model at `path`.
template <class Work>
void blaming(const std::filesystem::path& path, const Work& work) {
  try {
    work();
  } catch (const std::exception& exception) {
    throw Error(ErrorKind::invalid, to_error(exception).what()).at(quote(path.string()));
  }
}

}  // namespace

bool Model::keeps_inline(const onnx::TensorProto& tensor) {
  const bool is_list = tensor.data_type() == onnx::TensorProto::INT64 && tensor.dims_size() == 1;
  return weight_bytes(tensor) <= (is_list ? 256_KiB : max_inline_bytes);
}

// Before IR version 4, every initializer had to be listed as an input, and none could be
// overridden.
void drop_weights_from_inputs(Model& model) {
  for_each_graph(*model.proto.mutable_graph(), [&](onnx::GraphProto& graph) {
    const auto weights = weight_names(graph) | std::ranges::to<std::unordered_set>();
    const bool may_override = &graph == &model.proto.graph() && model.proto.ir_version() >= 4;
    google::protobuf::erase_if(*graph.mutable_input(), [&](const onnx::ValueInfoProto& input) {
      if (may_override && weights.contains(input.name())) model.overridable[input.name()] = input;
      return weights.contains(input.name());
    });
  });
  model.proto.set_ir_version(std::max<std::int64_t>(model.proto.ir_version(), 4));
}

Model read_stored_model(const std::filesystem::path& path) {
  WatchedFile file(path);
  Model model{
      .path = path, .fingerprint = file.fingerprint(), .proto = parse_without_weights(file, path)};
  blaming(path, [&] { resolve_external_data(model); });
  return model;
}

Model prepare_model(Model stored, const FixedInputs& fixed) {
  blaming(stored.path, [&] { prepare(stored, fixed); });
  return stored;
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

std::string serialize_for_ort(onnx::ModelProto proto, const Model& model) {
  lower_marked_nodes(proto, *model.operators, model.folder);
  return proto.SerializeAsString();
}

std::set<std::string> data_locations(const std::filesystem::path& path) {
  onnx::ModelProto proto = parse_without_weights(WatchedFile(path), path);
  std::set<std::string> locations;
  for (const onnx::TensorProto* tensor : all_tensors(proto)) {
    if (const std::optional<ExternalRange> range = external_range(*tensor))
      locations.insert(range->location);
  }
  locations.erase(std::string(own_file_location));
  return locations;
}

}  // namespace stagepipe

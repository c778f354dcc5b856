#include "runtime/graph/extract.h"

#include <set>

#include "runtime/graph/liveness.h"
#include "runtime/model/external_data.h"
#include "runtime/model/probe.h"
#include "runtime/model/walk.h"

namespace stagepipe {
namespace {

// With the model's own open dimensions, so that a step takes any size that the model takes, and
// ONNX Runtime finds the fusions that it would find in the whole.
ValueTypes probe_bounds(const Graph& graph, const Liveness& liveness,
                        const std::vector<StepBounds>& stages) {
  std::set<std::string> names;
  for (const StepBounds& bounds : stages) {
    for (const Position position : bounds) {
      if (position == graph.nodes().size()) continue;
      for (const ValueId id : liveness.live_at(position)) {
        if (graph[id].origin == Graph::Origin::computed) names.insert(graph[id].name);
      }
    }
  }
  return names.empty() ? ValueTypes() : probe(graph.model(), {names.begin(), names.end()}, {});
}

class StepWriter {
 public:
  StepWriter(const Graph& graph, const Liveness& liveness, const ValueTypes& bound_types)
      : graph_(graph), liveness_(liveness), bound_types_(bound_types) {
    const onnx::ModelProto& whole = graph.model().proto;
    model_.set_ir_version(whole.ir_version());
    model_.set_producer_name("stagepipe");
    *model_.mutable_opset_import() = whole.opset_import();
    *model_.mutable_functions() = whole.functions();
    model_.mutable_graph()->set_name("step");
  }

  // Adds the locations of the step's weights to `locations`.
  proto::Step write(Position begin, Position end, std::set<std::string>& locations) && {
    add_fixed_values(begin, end);
    const auto nodes = std::span(graph_.nodes()).subspan(begin, end - begin);
    std::set<ValueId> read;
    for (const Graph::Node& node : nodes) read.insert_range(node.reads);
    for (const ValueId id : liveness_.live_at(begin)) {
      if (read.contains(id)) add_input(id);
      if (!liveness_.is_live(id, end)) step_.add_releases(std::to_underlying(id));
    }
    for (const Graph::Node& node : nodes) {
      *model_.mutable_graph()->add_node() = *node.proto;
      for (const ValueId id : node.outputs) add_result(id, liveness_.is_live(id, end));
    }
    for (const onnx::TensorProto* tensor : all_tensors(model_)) {
      if (const auto range = external_range(*tensor)) locations.insert(range->location);
    }
    step_.set_model(model_.SerializeAsString());
    return std::move(step_);
  }

 private:
  void add_fixed_values(Position begin, Position end) {
    onnx::GraphProto& graph = *model_.mutable_graph();
    std::set<std::size_t> constant_nodes;
    for (const ValueId id : graph_.fixed_values_behind(begin, end)) {
      const Graph::ValueFacts& value = graph_[id];
      if (value.dense != nullptr) *graph.add_initializer() = *value.dense;
      if (value.sparse != nullptr) *graph.add_sparse_initializer() = *value.sparse;
      if (value.origin == Graph::Origin::constant) constant_nodes.insert(value.producer);
    }
    for (const std::size_t index : constant_nodes) {
      *graph.add_node() = *graph_.constant_nodes()[index].proto;
    }
  }

  // ONNX Runtime computes fp16 nodes in fp32, and does not round between them. Rounding at a cut
  // could overflow where the whole model does not, so such a value travels as fp32.
  [[nodiscard]] bool travels_wide(ValueId id) const {
    const auto type = bound_types_.find(graph_[id].name);
    return graph_[id].origin == Graph::Origin::computed && type != bound_types_.end() &&
           type->second.element == DataType::fp16 && !liveness_.is_live(id, graph_.nodes().size());
  }

  // ONNX Runtime cancels a cast with this name against its own.
  void add_cast(const std::string& from, const std::string& to, DataType type) {
    onnx::NodeProto& cast = *model_.mutable_graph()->add_node() = make_node("Cast", {from}, to);
    cast.set_name("InsertedPrecisionFreeCast_at cut " + to);
    set_attribute(cast, "to", std::to_underlying(type));
  }

  void add_input(ValueId id) {
    const Graph::ValueFacts& value = graph_[id];
    onnx::ValueInfoProto& input = *model_.mutable_graph()->add_input();
    input.set_name(value.name);
    *input.mutable_type() = value.origin == Graph::Origin::input
                                ? value.declared->type()
                                : to_onnx(bound_types_.at(value.name));
    if (travels_wide(id)) {
      input.set_name(value.name + "/fp32");
      input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      add_cast(input.name(), value.name, DataType::fp16);
    }
    bind(*step_.add_inputs(), input.name(), id);
  }

  void add_result(ValueId id, bool leaves_step) {
    const Graph::ValueFacts& value = graph_[id];
    onnx::GraphProto& graph = *model_.mutable_graph();
    const bool leaves_as_it_is = leaves_step && !travels_wide(id);
    if (value.declared != nullptr && !leaves_as_it_is) *graph.add_value_info() = *value.declared;
    if (!leaves_step) return;
    onnx::ValueInfoProto& output = *graph.add_output();
    if (leaves_as_it_is) {
      if (value.declared != nullptr) output = *value.declared;
      output.set_name(value.name);
    } else {
      // It keeps a cast that makes a graph's output, so a Sum of one term follows.
      add_cast(value.name, value.name + "/widened", DataType::fp32);
      output.set_name(value.name + "/fp32");
      *graph.add_node() = make_node("Sum", {value.name + "/widened"}, output.name());
    }
    bind(*step_.add_outputs(), output.name(), id);
  }

  static void bind(proto::Binding& binding, const std::string& name, ValueId id) {
    binding.set_name(name);
    binding.set_id(std::to_underlying(id));
  }

  const Graph& graph_;
  const Liveness& liveness_;
  const ValueTypes& bound_types_;
  onnx::ModelProto model_;
  proto::Step step_;
};

}  // namespace

std::vector<proto::Program> extract_programs(const Graph& graph,
                                             const std::vector<StepBounds>& stages) {
  const Liveness liveness(graph);
  const ValueTypes bound_types = probe_bounds(graph, liveness, stages);
  const Model& model = graph.model();
  std::vector<proto::Program> programs;
  for (const StepBounds& bounds : stages) {
    proto::Program& program = programs.emplace_back();
    program.set_folder(model.folder.string());
    std::set<std::string> locations;
    for (std::size_t step = 1; step < bounds.size(); ++step) {
      if (bounds[step - 1] == bounds[step]) continue;
      *program.add_steps() =
          StepWriter(graph, liveness, bound_types).write(bounds[step - 1], bounds[step], locations);
    }
    for (const std::string& location : locations) {
      proto::WeightFile& file = *program.add_files();
      file.set_path((model.folder / location).string());
      file.set_fingerprint(model.files.at(location));
    }
  }
  return programs;
}

}  // namespace stagepipe

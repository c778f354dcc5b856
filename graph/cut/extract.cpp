#include "graph/cut/extract.h"

#include <ranges>
#include <set>

#include "backend/kernel_nodes.h"
#include "backend/lowering.h"
#include "graph/arithmetic.h"
#include "graph/cut/residuals.h"
#include "graph/cut/stage_model.h"
#include "graph/liveness.h"
#include "graph/probe.h"
#include "model/external_data.h"
#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

class StepWriter {
 public:
  StepWriter(const Graph& graph, const Liveness& liveness, const ValueTypes& bound_types,
             const PerValue<HalfValue>& halves, const std::set<ValueId>& shared_scales)
      : graph_(graph),
        liveness_(liveness),
        bound_types_(bound_types),
        halves_(halves),
        shared_scales_(shared_scales) {}

  // Adds the locations of the step's weights to `locations`.
  proto::Step write(Position begin, Position end, std::set<std::string>& locations) && {
    model_ = start_model(graph_, begin, end);
    const auto nodes = std::span(graph_.nodes()).subspan(begin, end - begin);
    const std::set<ValueId> read = values_read(nodes);
    for (const ValueId id : liveness_.live_at(begin)) {
      if (read.contains(id)) add_input(id, nodes);
      if (!liveness_.is_live(id, end)) step_.add_releases(std::to_underlying(id));
    }
    for (const Graph::Node& node : nodes) {
      onnx::NodeProto& copy = *model_.mutable_graph()->add_node() = *node.proto;
      if (node.proto->domain() == kernel_domain) step_.set_has_kernel_nodes(true);
      for (const ValueId id : node.outputs)
        add_result(id, liveness_.is_live(id, end), nodes.size() > 1);
      make_unsigned(copy, node, begin, end);
    }
    if (nodes.size() < graph_.nodes().size()) keep_scales_shared(begin, end);
    for (const onnx::TensorProto* tensor : all_tensors(model_)) {
      const std::optional<ExternalRange> range = external_range(*tensor);
      if (range) locations.insert(range->location);
      if (range && range->stride > 0) step_.set_has_strided_weights(true);
    }
    step_.set_model(serialize_for_ort(std::move(model_), graph_.model()));
    label(nodes);
    return std::move(step_);
  }

 private:
  // A quantised group goes by its operator's name.
  void label(std::span<const Graph::Node> nodes) {
    const auto main = std::ranges::find_if(nodes, [](const Graph::Node& node) {
      return !node.proto->op_type().ends_with("uantizeLinear");
    });
    const onnx::NodeProto& node = *(main != nodes.end() ? *main : nodes.front()).proto;
    step_.set_node(node.name());
    step_.set_op_type(node.op_type());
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

  // A node that could run in fp16, such as Reshape, runs in fp32 only between nodes that must. This
  // copy stands in for the one across the cut.
  void add_wide_neighbour(const std::string& from, const std::string& to) {
    onnx::NodeProto& copy = *model_.mutable_graph()->add_node() = make_node("Sum", {from}, to);
    copy.set_name("at cut " + from);
  }

  // Where ONNX Runtime would have made a signed pair unsigned, had the cut not come between them.
  void make_unsigned(onnx::NodeProto& node, const Graph::Node& original, Position begin,
                     Position end) {
    const bool is_first = node.op_type() == "QuantizeLinear";
    if (!is_first && node.op_type() != "DequantizeLinear") return;
    const ValueId id = is_first ? original.outputs.front() : original.reads.front();
    const auto zero = liveness_.is_live(id, is_first ? end : begin)
                          ? unsigned_zero_point(graph_, id)
                          : std::nullopt;
    if (!zero) return;
    onnx::GraphProto& graph = *model_.mutable_graph();
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(graph_[id].name + "/unsigned zero");
    tensor.set_data_type(onnx::TensorProto::UINT8);
    tensor.add_int32_data(*zero);
    node.set_input(2, tensor.name());
    remove_attribute(node, "output_dtype");
    for (auto* ports : {graph.mutable_input(), graph.mutable_output()}) {
      for (onnx::ValueInfoProto& port : *ports) {
        if (port.name() == graph_[id].name && port.has_type())
          port.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::UINT8);
      }
    }
  }

  // Each gets one more reader, of a kind that is never computed ahead and dropped.
  void keep_scales_shared(Position begin, Position end) {
    for (const ValueId id : graph_.fixed_values_behind(begin, end)) {
      if (!shared_scales_.contains(id)) continue;
      onnx::NodeProto& reader = *model_.mutable_graph()->add_node() =
          make_node("RandomUniformLike", {graph_[id].name}, graph_[id].name + "/shared");
      set_attribute(reader, "dtype", onnx::TensorProto::FLOAT);
    }
  }

  void add_input(ValueId id, std::span<const Graph::Node> nodes) {
    const Graph::ValueFacts& value = graph_[id];
    onnx::ValueInfoProto& input = *model_.mutable_graph()->add_input();
    input.set_name(value.name);
    *input.mutable_type() = value.origin != Graph::Origin::computed
                                ? value.declared->type()
                                : to_onnx(bound_types_.at(value.name));
    if (travels_wide(id)) {
      input.set_name(value.name + "/fp32");
      input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      const bool is_wide = halves_[id] == HalfValue::wide;
      add_cast(input.name(), is_wide ? value.name + "/fp16" : value.name, DataType::fp16);
      if (is_wide) add_wide_neighbour(value.name + "/fp16", value.name);
    } else if (const onnx::TypeProto::Tensor& type = input.type().tensor_type();
               value.origin == Graph::Origin::computed &&
               type.elem_type() == onnx::TensorProto::FLOAT && type.shape().dim_size() == 4 &&
               is_residual_term(graph_, id, nodes)) {
      input.set_name(value.name + "/plain");
      *model_.mutable_graph()->add_node() = make_blocked_copy(input.name(), value.name);
    }
    bind(*step_.add_inputs(), input.name(), id);
    step_.mutable_inputs()->rbegin()->set_is_optional(value.overridable);
  }

  // ONNX Runtime leaves some fusions undone, such as FastGelu, if they would make a graph's output.
  // The nodes would then round otherwise than in the whole model.
  [[nodiscard]] bool may_end_fusion(ValueId id) const {
    const auto type = bound_types_.find(graph_[id].name);
    const std::string& op_type = graph_.nodes()[graph_[id].producer].proto->op_type();
    return (op_type == "Mul" || op_type == "Add" || op_type == "Div") &&
           type != bound_types_.end() && type->second.element == DataType::fp32 &&
           !liveness_.is_live(id, graph_.nodes().size());
  }

  void add_result(ValueId id, bool leaves_step, bool has_other_nodes) {
    const Graph::ValueFacts& value = graph_[id];
    onnx::GraphProto& graph = *model_.mutable_graph();
    const bool is_wide = leaves_step && travels_wide(id);
    const bool leaves_as_it_is =
        leaves_step && !is_wide && !(has_other_nodes && may_end_fusion(id));
    if (value.declared != nullptr && !leaves_as_it_is) *graph.add_value_info() = *value.declared;
    if (!leaves_step) return;
    onnx::ValueInfoProto& output = *graph.add_output();
    if (leaves_as_it_is) {
      if (value.declared != nullptr) output = *value.declared;
      output.set_name(value.name);
    } else {
      // It also keeps a cast that makes an output. A Sum of one term is a copy that it never drops.
      const std::string term = is_wide ? value.name + "/widened" : value.name;
      if (is_wide && halves_[id] == HalfValue::wide) {
        add_wide_neighbour(value.name, value.name + "/fp16");
        add_cast(value.name + "/fp16", term, DataType::fp32);
      } else if (is_wide) {
        add_cast(value.name, term, DataType::fp32);
      }
      output.set_name(value.name + "/fp32");
      *graph.add_node() = make_node("Sum", {term}, output.name());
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
  const PerValue<HalfValue>& halves_;
  const std::set<ValueId>& shared_scales_;
  onnx::ModelProto model_;
  proto::Step step_;
};

}  // namespace

std::vector<proto::Program> extract_programs(const Graph& graph,
                                             const std::vector<StepBounds>& stages) {
  const Liveness liveness(graph);
  const ValueTypes bound_types = probe_live_values(
      graph, liveness, stages | std::views::join | std::ranges::to<std::vector>());
  const Model& model = graph.model();
  const bool has_halves =
      std::ranges::contains(bound_types | std::views::values, DataType::fp16, &ValueType::element);
  const auto halves = has_halves ? find_half_values(graph) : PerValue<HalfValue>(graph);
  const std::set<ValueId> shared_scales = find_shared_scales(graph);
  std::vector<proto::Program> programs;
  for (const StepBounds& bounds : stages) {
    proto::Program& program = programs.emplace_back();
    program.set_folder(model.folder.string());
    for (const OperatorSet::Library& library : model.operators->libraries()) {
      proto::OperatorLibrary& entry = *program.add_libraries();
      entry.set_path(library.path.string());
      entry.set_sha256(library.sha256);
    }
    std::set<std::string> locations;
    for (std::size_t step = 1; step < bounds.size(); ++step) {
      if (bounds[step - 1] == bounds[step]) continue;
      *program.add_steps() = StepWriter(graph, liveness, bound_types, halves, shared_scales)
                                 .write(bounds[step - 1], bounds[step], locations);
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

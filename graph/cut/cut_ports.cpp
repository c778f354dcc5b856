#include "graph/cut/cut_ports.h"

#include <ranges>

#include "graph/cut/residuals.h"
#include "model/graph_edits.h"
#include "model/value_type.h"
#include "model/walk.h"

namespace stagepipe {

namespace {

// Some fusions need two values' open dimensions to have one name, which only the file may say.
ValueType with_declared_names(ValueType type, const onnx::ValueInfoProto* declared) {
  const ValueType named = declared != nullptr ? from_onnx(declared->type()) : ValueType();
  if (!type.dimensions || !named.dimensions || type.dimensions->size() != named.dimensions->size())
    return type;
  for (auto [dimension, known] : std::views::zip(*type.dimensions, *named.dimensions)) {
    if (dimension.size < 0 && !known.name.empty()) dimension.name = known.name;
  }
  return type;
}

}  // namespace

CutPorts::CutPorts(const CutFacts& facts, onnx::GraphProto& part, Position begin, Position end,
                   bool is_on_device)
    : facts_(facts),
      graph_(facts.graph),
      part_(part),
      begin_(begin),
      end_(end),
      nodes_(std::span(graph_.nodes()).subspan(begin, end - begin)),
      is_on_device_(is_on_device) {}

// The CPU computes fp16 nodes in fp32, and does not round between them. Rounding at a cut could
// overflow where the whole model does not, so such a value travels as fp32.
bool CutPorts::travels_wide(ValueId id) const {
  const auto type = facts_.bound_types.find(graph_[id].name);
  return graph_[id].origin == Graph::Origin::computed && !facts_.made_on_device.contains(id) &&
         type != facts_.bound_types.end() && type->second.element == DataType::fp16 &&
         !facts_.liveness.is_live(id, graph_.nodes().size());
}

// ONNX Runtime leaves some fusions undone, such as FastGelu, if they would make a graph's output.
// The nodes would then round otherwise than in the whole model.
bool CutPorts::may_end_fusion(ValueId id) const {
  const auto type = facts_.bound_types.find(graph_[id].name);
  const std::string& op_type = graph_.nodes()[graph_[id].producer].proto->op_type();
  return !is_on_device_ && nodes_.size() > 1 &&
         (op_type == "Mul" || op_type == "Add" || op_type == "Div") &&
         type != facts_.bound_types.end() && type->second.element == DataType::fp32 &&
         !facts_.liveness.is_live(id, graph_.nodes().size());
}

void CutPorts::add_cast(const std::string& from, const std::string& to, DataType type) {
  onnx::NodeProto& cast = *part_.add_node() = make_node("Cast", {from}, to);
  cast.set_name(fmt::format("{}at cut {}", is_on_device_ ? "" : inserted_cast_prefix, to));
  set_attribute(cast, "to", std::to_underlying(type));
}

// A node that could run in fp16, such as Reshape, runs in fp32 only between nodes that must. This
// copy stands in for the one across the cut.
void CutPorts::add_wide_neighbour(const std::string& from, const std::string& to) {
  onnx::NodeProto& copy = *part_.add_node() = make_node("Sum", {from}, to);
  copy.set_name("at cut " + from);
}

// Where ONNX Runtime would have made a signed pair unsigned, had the cut not come between them.
void CutPorts::make_unsigned(onnx::NodeProto& node, const Graph::Node& original) {
  const bool is_first = node.op_type() == "QuantizeLinear";
  if (!is_first && node.op_type() != "DequantizeLinear") return;
  const ValueId id = is_first ? original.outputs.front() : original.reads.front();
  if (!facts_.liveness.is_live(id, is_first ? end_ : begin_) || facts_.made_on_device.contains(id))
    return;
  const std::optional<std::uint8_t> zero = unsigned_zero_point(graph_, id);
  if (!zero) return;
  onnx::TensorProto& tensor = *part_.add_initializer();
  tensor.set_name(graph_[id].name + "/unsigned zero");
  tensor.set_data_type(onnx::TensorProto::UINT8);
  tensor.add_int32_data(*zero);
  node.set_input(2, tensor.name());
  remove_attribute(node, "output_dtype");
  for (auto* ports : {part_.mutable_input(), part_.mutable_output()}) {
    for (onnx::ValueInfoProto& port : *ports) {
      if (port.name() == graph_[id].name && port.has_type())
        port.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::UINT8);
    }
  }
}

// Each gets one more reader, of a kind that is never computed ahead and dropped.
void CutPorts::keep_scales_shared() {
  if (is_on_device_ || nodes_.size() == graph_.nodes().size()) return;
  const std::unordered_set<std::string> here = names_made(part_);
  for (const ValueId id : graph_.fixed_values_behind(begin_, end_)) {
    if (!facts_.shared_scales.contains(id) || !here.contains(graph_[id].name)) continue;
    onnx::NodeProto& reader = *part_.add_node() =
        make_node("RandomUniformLike", {graph_[id].name}, graph_[id].name + "/shared");
    set_attribute(reader, "dtype", onnx::TensorProto::FLOAT);
  }
}

std::string CutPorts::add_input(ValueId id) {
  const Graph::ValueFacts& value = graph_[id];
  onnx::ValueInfoProto& input = *part_.add_input();
  input.set_name(value.name);
  *input.mutable_type() =
      value.origin != Graph::Origin::computed
          ? value.declared->type()
          : to_onnx(with_declared_names(facts_.bound_types.at(value.name), value.declared));
  if (travels_wide(id)) {
    input.set_name(value.name + "/fp32");
    input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
    const bool is_wide = !is_on_device_ && facts_.halves[id] == HalfValue::wide;
    add_cast(input.name(), is_wide ? value.name + "/fp16" : value.name, DataType::fp16);
    if (is_wide) add_wide_neighbour(value.name + "/fp16", value.name);
  } else if (const onnx::TypeProto::Tensor& type = input.type().tensor_type();
             !is_on_device_ && value.origin == Graph::Origin::computed &&
             type.elem_type() == onnx::TensorProto::FLOAT && type.shape().dim_size() == 4 &&
             is_residual_term(graph_, id, nodes_)) {
    input.set_name(value.name + "/plain");
    *part_.add_node() = make_blocked_copy(input.name(), value.name);
  }
  return input.name();
}

std::string CutPorts::add_output(ValueId id) {
  const Graph::ValueFacts& value = graph_[id];
  const bool is_wide = travels_wide(id);
  onnx::ValueInfoProto& output = *part_.add_output();
  if (!is_wide && !may_end_fusion(id)) {
    if (value.declared != nullptr) output = *value.declared;
    output.set_name(value.name);
    return value.name;
  }
  if (value.declared != nullptr) *part_.add_value_info() = *value.declared;
  // It also keeps a cast that makes an output. A Sum of one term is a copy that it never drops.
  const std::string term = is_wide ? value.name + "/widened" : value.name;
  if (is_wide && facts_.halves[id] == HalfValue::wide) {
    add_wide_neighbour(value.name, value.name + "/fp16");
    add_cast(value.name + "/fp16", term, DataType::fp32);
  } else if (is_wide) {
    add_cast(value.name, term, DataType::fp32);
  }
  output.set_name(value.name + "/fp32");
  *part_.add_node() = make_node("Sum", {term}, output.name());
  return output.name();
}

}  // namespace stagepipe

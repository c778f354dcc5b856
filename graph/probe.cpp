#include "graph/probe.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include <onnx/shape_inference/implementation.h>
#include <onnxruntime_session_options_config_keys.h>
#include <sys/mman.h>

#include "backend/custom_ops.h"
#include "backend/kernel_nodes.h"
#include "backend/kernel_ops.h"
#include "backend/ort/environment.h"
#include "backend/ort/lowering.h"
#include "backend/ort/tensors.h"
#include "base/descriptor.h"
#include "graph/fold_barriers.h"
#include "model/node_writer.h"
#include "model/tensor_proto.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

void turn_weights_into_inputs(onnx::GraphProto& graph, const Model& model, bool keep_defaults) {
  google::protobuf::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto& weight) {
    if (!keep_defaults && model.overridable.contains(weight.name())) {
      *graph.add_input() = model.overridable.at(weight.name());
      return true;
    }
    if (Model::keeps_inline(weight)) return false;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(weight.name());
    *input.mutable_type() = to_onnx(type_of(weight));
    return true;
  });
}

void give_numbers(onnx::GraphProto& graph, const Model& model, const InputNumbers& numbers) {
  for (const auto& entry : numbers) {
    const std::string& name = entry.first;
    const auto is_named = [&](const auto& each) { return each.name() == name; };
    const auto input = std::ranges::find_if(graph.input(), is_named);
    if (input == graph.input().end() && !model.overridable.contains(name)) continue;
    const ValueType type =
        from_onnx((input != graph.input().end() ? *input : model.overridable.at(name)).type());
    google::protobuf::erase_if(*graph.mutable_input(), is_named);
    google::protobuf::erase_if(*graph.mutable_initializer(), is_named);
    *graph.add_initializer() = to_tensor(name, one_number(type, entry.second));
  }
}

// Declared shapes are often left over from before someone edited the inputs.
void forget_declared_shapes(onnx::GraphProto& graph) {
  for (auto* declarations : {graph.mutable_value_info(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& info : *declarations) {
      if (info.type().has_tensor_type()) info.mutable_type()->mutable_tensor_type()->clear_shape();
    }
  }
}

// ONNX Runtime mistypes a Cast from fp16 to fp16 that makes an output. This leaves none.
void cast_to_fp16_by_way_of_fp32(onnx::GraphProto& graph) {
  NodeList nodes;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_standard(node, "Cast") && integer_attribute(node, "to") == onnx::TensorProto::FLOAT16 &&
        node.input_size() == 1) {
      node.set_input(
          0, NodeWriter(graph, nodes, node.name() + "/fp32 ").cast(node.input(0), DataType::fp32));
    }
    nodes.Add(std::move(node));
  }
  graph.mutable_node()->Swap(&nodes);
}

onnx::ModelProto probing_model(const Model& model, const ProbeOptions& options) {
  const InputShapes& input_shapes = options.input_shapes;
  onnx::ModelProto proto = model.proto;
  onnx::GraphProto& graph = *proto.mutable_graph();
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    if (const auto shape = input_shapes.find(input.name()); shape != input_shapes.end()) {
      *input.mutable_type() = to_onnx(fixed_type(from_onnx(input.type()).element, shape->second));
    }
  }
  hide_matrices(graph);
  turn_weights_into_inputs(graph, model, options.keep_defaults);
  give_numbers(graph, model, options.numbers);
  cast_to_fp16_by_way_of_fp32(graph);
  add_fold_barriers(proto);
  forget_declared_shapes(graph);
  return proto;
}

// What ONNX's own inference can give a fixed shape to.
ValueTypes infer_fixed_shapes(onnx::ModelProto proto) {
  ValueTypes types;
  try {
    onnx::shape_inference::InferShapes(proto, onnx::OpSchemaRegistry::Instance(),
                                       onnx::ShapeInferenceOptions(false, 0, true));
  } catch (const std::exception&) {
    return types;  // ONNX Runtime will say what is wrong, if anything is.
  }
  for (const auto* declarations : {&proto.graph().value_info(), &proto.graph().output()}) {
    for (const onnx::ValueInfoProto& info : *declarations) {
      if (ValueType type = from_onnx(info.type()); type.fixed_shape())
        types[info.name()] = std::move(type);
    }
  }
  return types;
}

ValueType from_ort_type(const Ort::TypeInfo& info) {
  if (info.GetONNXType() != ONNX_TYPE_TENSOR) return {};
  const auto tensor = info.GetTensorTypeAndShapeInfo();
  ValueType type{.element = data_type_from_ort(tensor.GetElementType())};
  if (tensor.HasShape()) type.dimensions = dimensions_from_ort(tensor);
  return type;
}

// Returns its outputs' types.
ValueTypes open_without_running(onnx::ModelProto proto, const Model& model,
                                GraphOptimizationLevel level, const std::string& save_as) {
  const std::string bytes = serialize_for_ort(std::move(proto), model);
  try {
    Ort::Env& environment = ort_environment();
    CustomOps custom_ops(model.operators);
    KernelOps kernel_ops({});
    Ort::SessionOptions session_options = ort_options(model.folder.string(), 1);
    session_options.SetGraphOptimizationLevel(level);
    if (!save_as.empty()) session_options.SetOptimizedModelFilePath(save_as.c_str());
    session_options.AddConfigEntry(kOrtSessionOptionsConfigDisablePrepacking, "1");
    session_options.DisableCpuMemArena();
    custom_ops.add_to(session_options);
    kernel_ops.add_to(session_options);
    const Ort::Session session(environment, bytes.data(), bytes.size(), session_options);
    ValueTypes types;
    std::size_t index = 0;
    for (std::string& name : session.GetOutputNames()) {
      types[std::move(name)] = from_ort_type(session.GetOutputTypeInfo(index++));
    }
    return types;
  } catch (const Ort::Exception& exception) {
    fail(ErrorKind::invalid, "ONNX Runtime cannot load the model: {}",
         parse_ort_failure(exception.what()).reason);
  }
}

}  // namespace

ValueTypes probe(const Model& model, const std::vector<std::string>& names,
                 const ProbeOptions& options) {
  // ONNX Runtime's time grows with the square of the outputs, so for a huge graph ONNX goes first.
  constexpr std::size_t many = 10'000;
  onnx::ModelProto proto = probing_model(model, options);
  ValueTypes types = names.size() > many ? infer_fixed_shapes(proto) : ValueTypes();
  if (!types.empty() &&
      std::ranges::all_of(names, [&](const std::string& name) { return types.contains(name); }))
    return types;

  std::unordered_set<std::string> outputs;
  for (const onnx::ValueInfoProto& output : proto.graph().output()) outputs.insert(output.name());
  for (const std::string& name : names) {
    if (!types.contains(name) && outputs.insert(name).second)
      proto.mutable_graph()->add_output()->set_name(name);
  }
  const auto level = options.fold_constants ? ORT_ENABLE_BASIC : ORT_DISABLE_ALL;
  ValueTypes found = open_without_running(std::move(proto), model, level, "");
  found.merge(types);
  return found;
}

onnx::ModelProto without_weights(const Model& model) { return probing_model(model, {}); }

onnx::GraphProto optimised_graph(const Model& model) {
  const Descriptor file(memfd_create("optimised", MFD_CLOEXEC));
  open_without_running(without_weights(model), model, ORT_ENABLE_EXTENDED,
                       fmt::format("/proc/self/fd/{}", file.get()));
  onnx::ModelProto optimised;
  check_invariant(optimised.ParseFromFileDescriptor(file.get()));
  return std::move(*optimised.mutable_graph());
}

NamedValues evaluate(const Model& model, onnx::GraphProto graph) {
  onnx::ModelProto proto;
  proto.set_ir_version(model.proto.ir_version());
  *proto.mutable_opset_import() = model.proto.opset_import();
  *proto.mutable_graph() = std::move(graph);
  const std::string bytes = serialize_for_ort(std::move(proto), model);
  try {
    CustomOps custom_ops(model.operators);
    Ort::SessionOptions options = ort_options(model.folder.string(), 1);
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    options.DisableCpuMemArena();
    custom_ops.add_to(options);
    Ort::Session session(ort_environment(), bytes.data(), bytes.size(), options);
    const std::vector<std::string> names = session.GetOutputNames();
    const auto pointers =
        names | std::views::transform(&std::string::c_str) | std::ranges::to<std::vector>();
    const std::vector<Ort::Value> results =
        session.Run(Ort::RunOptions(), nullptr, nullptr, 0, pointers.data(), pointers.size());
    const auto pool = std::make_shared<Pool>();
    NamedValues values;
    for (const auto& [name, result] : std::views::zip(names, results)) {
      Value& value = values.emplace_back(name, view_of_tensor(result.GetConst(), *pool)).value;
      value.bytes = copy_into(*pool, value.bytes.text());
    }
    return values;
  } catch (const Ort::Exception& exception) {
    fail(ErrorKind::invalid, "{}", parse_ort_failure(exception.what()).reason);
  }
}

}  // namespace stagepipe

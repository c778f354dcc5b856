#include "graph/passes/phases/joining.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/printable.h"
#include "graph/kinds/decoder.h"
#include "graph/sizes.h"
#include "model/external_data.h"
#include "model/graph_edits.h"
#include "model/sort.h"
#include "model/tensor_proto.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

constexpr const char* hidden_states = "encoder_hidden_states";

// And only the nodes, weights and inputs that those need.
void keep_outputs(Model& model, const std::function<bool(const std::string&)>& is_kept) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  google::protobuf::erase_if(*graph.mutable_output(), [&](const onnx::ValueInfoProto& output) {
    return !is_kept(output.name());
  });
  sort_nodes(graph);
  drop_unread_weights(graph);
  std::unordered_set<std::string_view> read;
  for (const onnx::NodeProto& node : graph.node()) read.insert_range(names_read(node));
  for (auto* declarations : {graph.mutable_input(), graph.mutable_value_info()}) {
    google::protobuf::erase_if(*declarations, [&](const onnx::ValueInfoProto& info) {
      return !read.contains(info.name());
    });
  }
  model.overridable.clear();
  model.fixed_inputs.clear();
}

// `port` gets a name of ours, and all else the prefix.
void put_under(const std::string& prefix, Model& model, const std::string& port,
               const std::string& our_name) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  std::unordered_map<std::string, std::string> names{{port, our_name}};
  for (const std::string& name : names_made(graph)) {
    if (!name.empty()) names.emplace(name, prefix + name);
  }
  rename_values(graph, names);
  for (onnx::NodeProto& node : *graph.mutable_node()) node.set_name(prefix + node.name());
}

void take_features_as_fp32(onnx::GraphProto& graph) {
  const auto is_narrow = [](const onnx::ValueInfoProto& input) {
    return input.name() == SourceEncoder::features &&
           input.type().tensor_type().elem_type() == onnx::TensorProto::FLOAT16;
  };
  const auto input = std::ranges::find_if(*graph.mutable_input(), is_narrow);
  if (input == graph.mutable_input()->end()) return;
  const std::string narrow = input->name() + "/fp16";
  rename_values(graph, {{input->name(), narrow}});
  input->set_name(SourceEncoder::features);
  input->mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  set_attribute(*graph.add_node() = make_node("Cast", {input->name()}, narrow), "to",
                onnx::TensorProto::FLOAT16);
  sort_nodes(graph);
}

Sizes sizes_for_source(const Graph& graph, std::int64_t length) {
  InputShapes shapes;
  for (const ValueId id : graph.inputs()) {
    Shape& shape = shapes[graph[id].name];
    for (const Dimension& axis : declared_dimensions(graph, id))
      shape.push_back(std::max<std::int64_t>(axis.size, 1));
    const bool is_of_source = graph[id].name == hidden_states || graph[id].name == source_mask;
    if (is_of_source && shape.size() > 1 && shape[1] == 1) shape[1] = length;
  }
  return size_values(graph, shapes);
}

// An export takes the batch's size from its tokens, also where it works on the encoder's result.
void fix_shapes_of_tokens(Model& model) {
  const Graph graph(model);
  const Sizes sizes = sizes_for_source(graph, 3);
  const Sizes other_sizes = sizes_for_source(graph, 5);
  PerValue<std::uint8_t> needs_others(graph);
  for (const ValueId id : graph.inputs())
    needs_others[id] = graph[id].name == hidden_states ? 0 : 1;
  for (const Graph::Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.reads, [&](ValueId id) { return needs_others[id] != 0; }))
      continue;
    const std::optional<Shape> shape = sizes.types[node.reads.front()].fixed_shape();
    if (is_standard(*node.proto, "Shape") && node.proto->attribute().empty() && shape &&
        shape == other_sizes.types[node.reads.front()].fixed_shape()) {
      onnx::GraphProto& edited = *model.proto.mutable_graph();
      google::protobuf::erase_if(*edited.mutable_node(), [&](const onnx::NodeProto& each) {
        return each.name() == node.proto->name();
      });
      *edited.add_initializer() = to_tensor(
          node.proto->output(0), from_integers(DataType::int64, {std::ssize(*shape)}, *shape));
    } else {
      for (const ValueId id : node.outputs) needs_others[id] = 1;
    }
  }
}

void keep_only_cross_phase(Model& model) {
  const auto is_source_cache = [](const std::string& name) { return name.contains(".encoder."); };
  keep_outputs(model, is_source_cache);
  if (model.proto.graph().input_size() > 1) fix_shapes_of_tokens(model);
  keep_outputs(model, is_source_cache);
  const auto& inputs = model.proto.graph().input();
  if (inputs.size() == 1 && inputs[0].name() == hidden_states) return;
  fail(ErrorKind::invalid, "{} does not make outputs present.*.encoder.* of {} alone",
       quote(model.path.string()), hidden_states);
}

void move_to_folder(Model& model, const std::filesystem::path& folder) {
  const auto moved = [&](const std::string& location) {
    return (model.folder / location).lexically_relative(folder).string();
  };
  for (onnx::TensorProto* tensor : all_tensors(model.proto)) {
    if (std::optional<ExternalRange> range = external_range(*tensor)) {
      range->location = moved(range->location);
      set_external_range(*tensor, *range);
    }
  }
  for (const auto& [location, fingerprint] : std::exchange(model.files, {}))
    model.files[moved(location)] = fingerprint;
  model.folder = folder;
}

}  // namespace

void add_phase(Model& model, Model other) {
  if (standard_opset(model.proto) != standard_opset(other.proto)) {
    fail(ErrorKind::invalid, "{} and {} have different opsets; export them together",
         quote(model.path.string()), quote(other.path.string()));
  }
  std::filesystem::path common;
  for (const auto& [one, another] : std::views::zip(model.folder, other.folder)) {
    if (one != another) break;
    common /= one;
  }
  move_to_folder(model, common);
  move_to_folder(other, common);
  model.files.merge(other.files);
  for (const onnx::OperatorSetIdProto& opset : other.proto.opset_import()) {
    if (!std::ranges::contains(model.proto.opset_import(), opset.domain(),
                               &onnx::OperatorSetIdProto::domain))
      *model.proto.add_opset_import() = opset;
  }
  model.proto.set_ir_version(std::max(model.proto.ir_version(), other.proto.ir_version()));
  model.proto.mutable_graph()->MergeFrom(other.proto.graph());
}

Model only_phase(Model model, Phase phase) {
  keep_outputs(model, [&](const std::string& name) { return phase_of(name) == phase; });
  return model;
}

Model join_encoder_decoder(Model encoder, Model without_past, Model with_past) {
  const std::string result = encoder.proto.graph().output(0).name();
  keep_outputs(encoder, [&](const std::string& name) { return name == result; });
  put_under(encoder_prefix, encoder, result, SourceEncoder::result);
  take_features_as_fp32(*encoder.proto.mutable_graph());
  keep_only_cross_phase(without_past);
  put_under(cross_prefix, without_past, hidden_states, SourceEncoder::encoded);
  keep_outputs(with_past, [](const std::string& name) { return !name.contains("encoder"); });

  for (Model* other : {&encoder, &without_past}) {
    with_past.fingerprint = 31 * with_past.fingerprint + other->fingerprint;
    add_phase(with_past, std::move(*other));
  }
  return with_past;
}

}  // namespace stagepipe

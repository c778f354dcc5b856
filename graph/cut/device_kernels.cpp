#include "graph/cut/device_kernels.h"

#include <map>
#include <unordered_map>

#include "backend/device/device_nodes.h"
#include "backend/kernel_nodes.h"
#include "model/marks.h"
#include "model/node_writer.h"
#include "model/sort.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

class KernelReplacer {
 public:
  KernelReplacer(onnx::ModelProto& model, proto::Segment& segment)
      : opset_(standard_opset(model)), graph_(*model.mutable_graph()), segment_(segment) {}

  void run() {
    for (onnx::NodeProto& node : *graph_.mutable_node()) {
      if (node.domain() != kernel_domain || !suits_device(node)) {
        nodes_.Add(std::move(node));
        continue;
      }
      is_product(node) ? add_product(node) : add_attention(node);
      writer_.last().set_output(0, node.output(0));
    }
    skip_round_trips();
    graph_.mutable_node()->Swap(&nodes_);
    sort_nodes(graph_);
  }

 private:
  std::string add_contrib(const std::string& op_type, const std::vector<std::string>& inputs) {
    std::string result = writer_.add(op_type, inputs);
    writer_.last().set_domain("com.microsoft");
    return result;
  }

  std::string narrow(const std::string& value) {
    if (value.empty()) return value;
    if (!narrowed_.contains(value)) narrowed_[value] = writer_.cast(value, DataType::fp16);
    return narrowed_[value];
  }

  std::string reshaped(const std::string& value, const Shape& shape) {
    return writer_.add("Reshape", {value, writer_.list(shape)});
  }

  void add_product(const onnx::NodeProto& node) {
    const kernels::MatrixForm form = matrix_form(node);
    const bool is_half = form.scales == kernels::MatrixForm::Scales::fp16;
    const std::string rows = is_half ? narrow(node.input(0)) : node.input(0);
    const auto multiply = [&](int matrix) {
      const auto part = [&](int which) {
        return input_of(node, MatrixInput::index(matrix, which));
      };
      std::string result =
          add_contrib("MatMulNBits", {rows, part(MatrixInput::weights), part(MatrixInput::scales),
                                      part(MatrixInput::zeros), "", part(MatrixInput::bias)});
      for (const char* name : {"K", "N", "bits", "block_size", "accuracy_level"})
        set_attribute(writer_.last(), name, integer_attribute(node, name));
      if (matrix == 0) writer_.last().set_name(node.name());
      return result;
    };
    std::string result = multiply(0);
    if (form.is_gated) {
      const std::string silu = writer_.add("Mul", {result, writer_.add("Sigmoid", {result})});
      result = writer_.add("Mul", {silu, multiply(1)});
    }
    if (is_half) writer_.cast(result, DataType::fp32);
  }

  std::string rotated(const onnx::NodeProto& node, const std::string& value, std::int64_t heads) {
    const auto table = [&](int which) { return narrow(node.input(which)); };
    std::string result = add_contrib(
        "RotaryEmbedding", {value, node.input(AttentionInput::rotary_rows),
                            table(AttentionInput::cosines), table(AttentionInput::sines)});
    set_attribute(writer_.last(), "num_heads", heads);
    set_attribute(writer_.last(), "rotary_embedding_dim", 2 * integer_attribute(node, "pairs"));
    set_attribute(writer_.last(), "interleaved", integer_attribute(node, "interleaved"));
    return result;
  }

  void add_attention(const onnx::NodeProto& node) {
    const std::int64_t size = integer_attribute(node, "size");
    const std::int64_t heads = integer_attribute(node, "heads");
    const std::int64_t cache_heads = integer_attribute(node, "cache_heads");
    proto::DeviceAttention& form = *segment_.add_attentions();
    form.set_heads(static_cast<std::uint32_t>(heads));
    form.set_cache_heads(static_cast<std::uint32_t>(cache_heads));
    form.set_size(static_cast<std::uint32_t>(size));
    form.set_window(static_cast<std::uint32_t>(integer_attribute(node, "window")));
    for (const char* cache : {"/cached keys", "/cached values"})
      form.add_caches(node.name() + cache);

    DeviceAttentionInputs inputs{narrow(node.input(AttentionInput::queries)),
                                 narrow(node.input(AttentionInput::keys)),
                                 narrow(node.input(AttentionInput::values)),
                                 node.input(AttentionInput::cumulative_lengths),
                                 node.input(AttentionInput::past_lengths),
                                 node.input(AttentionInput::block_table),
                                 narrow(input_of(node, AttentionInput::sinks))};
    if (inputs.keys.empty()) {
      const Shape widths{heads * size, cache_heads * size, cache_heads * size};
      std::vector<std::string> parts{inputs.queries};
      if (opset_ >= 13) parts.push_back(writer_.list(widths));
      inputs.queries = writer_.add("Split", parts);
      if (opset_ < 13) set_list_attribute(writer_.last(), "split", widths);
      set_attribute(writer_.last(), "axis", 2);
      writer_.last().add_output(inputs.keys = inputs.queries + "/keys");
      writer_.last().add_output(inputs.values = inputs.queries + "/values");
    }
    if (!input_of(node, AttentionInput::cosines).empty()) {
      inputs.queries = rotated(node, inputs.queries, heads);
      inputs.keys = rotated(node, inputs.keys, cache_heads);
    }
    inputs.queries = reshaped(inputs.queries, {-1, heads * size});
    inputs.keys = reshaped(inputs.keys, {-1, cache_heads * size});
    inputs.values = reshaped(inputs.values, {-1, cache_heads * size});
    if (bounds_.empty()) {
      bounds_ = writer_.add(bounds_type, {inputs.cumulative_lengths, inputs.past_lengths});
      writer_.last().set_domain(kernel_domain);
    }
    inputs.bounds = bounds_;
    const std::string mixed = node.output(0) + "/fp16";
    *nodes_.Add() =
        make_device_attention(form, float_attribute(node, "scale"), inputs, mixed, graph_);
    writer_.last().set_name(node.name());
    writer_.cast(reshaped(mixed, {1, -1, heads * size}), DataType::fp32);
  }

  // Our kernels take 32 bits, so a 16-bit model is cast there and back around each.
  void skip_round_trips() {
    std::unordered_map<std::string, std::string> widened;
    for (onnx::NodeProto& node : nodes_) {
      if (!is_standard(node, "Cast")) continue;
      const std::int64_t type = integer_attribute(node, "to");
      if (type == onnx::TensorProto::FLOAT) widened[node.output(0)] = node.input(0);
      if (type == onnx::TensorProto::FLOAT16 && widened.contains(node.input(0)))
        node.set_input(0, widened[node.input(0)]);
    }
  }

  std::int64_t opset_;
  onnx::GraphProto& graph_;
  proto::Segment& segment_;
  NodeList nodes_;
  NodeWriter writer_{graph_, nodes_, "on device/"};
  std::map<std::string, std::string> narrowed_;
  std::string bounds_;
};

}  // namespace

bool suits_device(const onnx::NodeProto& node) {
  if (is_product(node)) return matrix_form(node).zeros != kernels::MatrixForm::Zeros::floats;
  if (!is_paged_attention(node)) return !marked_domain(node) && node.domain() != kernel_domain;
  const kernels::CacheForm form = cache_form(node);
  return form.is_fp16 && form.size % 8 == 0 && float_attribute(node, "softcap") == 0 &&
         source_number(node) == 0 && input_of(node, AttentionInput::biases).empty();
}

void use_device_kernels(onnx::ModelProto& model, proto::Segment& segment) {
  import_domain(model, "com.microsoft");
  KernelReplacer(model, segment).run();
}

}  // namespace stagepipe

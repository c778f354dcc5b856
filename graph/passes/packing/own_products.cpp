#include "graph/passes/packing/own_products.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "backend/kernel_nodes.h"
#include "model/external_data.h"
#include "model/node_writer.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

using kernels::MatrixForm;

class ProductFuser {
 public:
  explicit ProductFuser(onnx::GraphProto& graph) : graph_(graph) {
    for (const onnx::TensorProto& weight : graph.initializer()) weights_[weight.name()] = &weight;
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (const std::string_view name : names_read(node)) ++readers_[std::string(name)];
      for (const std::string& name : node.output()) producers_[name] = &node;
    }
    for (const onnx::ValueInfoProto& output : graph.output()) ++readers_[output.name()];
  }

  // A fused node takes the place of the last of its parts.
  void run() {
    for (onnx::NodeProto& node : *graph_.mutable_node()) {
      if (is_contrib(node, "MatMulNBits")) adopt(node);
      if (is_standard(node, "Reshape")) reshape_in_place(node);
      for (int first = 0; first < 2; ++first) {
        if (is_standard(node, "Add")) fuse_bias(node, first);
        if (is_standard(node, "Mul")) fuse_gate(node, first);
      }
    }
    NodeList nodes;
    NodeWriter writer(graph_, nodes, "packed/cast ");
    for (onnx::NodeProto& node : *graph_.mutable_node()) {
      if (node.output_size() == 0) continue;
      const bool is_half = is_product(node) && matrix_form(node).scales == MatrixForm::Scales::fp16;
      const std::string result = node.output(0);
      if (is_half) {
        node.set_input(0, writer.cast(node.input(0), DataType::fp32));
        node.set_output(0, result + "/as fp32");
      }
      nodes.Add(std::move(node));
      if (!is_half) continue;
      writer.cast(result + "/as fp32", DataType::fp16);
      writer.last().set_output(0, result);
    }
    graph_.mutable_node()->Swap(&nodes);
  }

 private:
  [[nodiscard]] DataType type_at(const std::string& name) const {
    const auto found = weights_.find(name);
    return found == weights_.end() ? DataType::undefined : type_of(*found->second).element;
  }

  [[nodiscard]] bool has(const std::string& name, DataType type, std::size_t elements) const {
    return type_at(name) == type &&
           weight_bytes(*weights_.at(name)) == tensor_bytes(type, elements);
  }

  // One whose weights are not all that they should be stays ONNX Runtime's, to run or to refuse.
  void adopt(onnx::NodeProto& node) {
    const DataType floats = type_at(input_of(node, 2));
    const std::string zeros = input_of(node, 3);
    const std::string bias = input_of(node, 5);
    onnx::NodeProto own = node;
    own.set_domain(kernel_domain);
    own.set_op_type(product_type);
    own.clear_input();
    for (const int index : {0, 1, 2, 3, 5}) own.add_input(input_of(node, index));
    set_attribute(own, "bits", integer_attribute(node, "bits", 4));
    set_attribute(own, "scales",
                  std::to_underlying(floats == DataType::fp16 ? MatrixForm::Scales::fp16
                                                              : MatrixForm::Scales::fp32));
    auto kind = type_at(zeros) == floats ? MatrixForm::Zeros::floats : MatrixForm::Zeros::integers;
    if (zeros.empty()) kind = MatrixForm::Zeros::midpoint;
    set_attribute(own, "zeros", std::to_underlying(kind));

    const MatrixForm form = matrix_form(own);
    const auto is_size = [](std::size_t size) { return size > 0 && size < 1U << 30U; };
    if ((floats != DataType::fp32 && floats != DataType::fp16) ||
        (form.bits != 4 && form.bits != 8) || !is_size(form.depth) || !is_size(form.columns) ||
        !is_size(form.block) || form.block < 16 || !std::has_single_bit(form.block) ||
        !input_of(node, 4).empty() || integer_attribute(node, "weight_prepacked") != 0)
      return;
    const std::size_t blocks = form.columns * form.blocks();
    if (has(node.input(1), DataType::uint8, blocks * form.block * form.bits / 8) &&
        has(node.input(2), floats, blocks) && (bias.empty() || has(bias, floats, form.columns)) &&
        (zeros.empty() || has(zeros, floats, blocks) ||
         has(zeros, DataType::uint8, form.columns * ((form.blocks() * form.bits + 7) / 8))))
      node = std::move(own);
  }

  // The builder's tied table is a Reshape of the output matrix, which ONNX Runtime would copy.
  void reshape_in_place(onnx::NodeProto& node) {
    const auto source = weights_.find(node.input(0));
    const auto target = weights_.find(input_of(node, 1));
    if (source == weights_.end() || target == weights_.end() || external_range(*target->second) ||
        !external_range(*source->second) || type_at(target->first) != DataType::int64)
      return;
    const Value sizes = value_of(*target->second, *std::make_shared<Pool>());
    const auto shape = sizes.bytes.as<const std::int64_t>() | std::ranges::to<Shape>();
    if (std::ranges::contains(shape, 0) ||
        element_count(shape) != type_of(*source->second).fixed_shape().and_then(element_count))
      return;
    onnx::TensorProto& table = *graph_.add_initializer() = *source->second;
    table.set_name(node.output(0));
    table.mutable_dims()->Assign(shape.begin(), shape.end());
    node.clear_output();
  }

  // The node that makes `name`, if just `readers` nodes read that.
  [[nodiscard]] onnx::NodeProto* private_producer(const std::string& name, int readers = 1) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && readers_.at(name) == readers ? found->second : nullptr;
  }

  static bool is_single(const onnx::NodeProto* node) {
    return node != nullptr && is_product(*node) && !matrix_form(*node).is_gated;
  }

  static void take_place_of(onnx::NodeProto& node, onnx::NodeProto fused) {
    fused.set_name(node.name());
    fused.set_output(0, node.output(0));
    node = std::move(fused);
  }

  void fuse_bias(onnx::NodeProto& node, int first) {
    const onnx::NodeProto* product = private_producer(node.input(first));
    const auto bias = weights_.find(node.input(1 - first));
    constexpr int index = MatrixInput::index(0, MatrixInput::bias);
    if (!is_single(product) || !product->input(index).empty() || bias == weights_.end() ||
        !std::ranges::equal(bias->second->dims(), std::array{integer_attribute(*product, "N")}))
      return;
    take_place_of(node, *product);
    node.set_input(index, bias->first);
  }

  // The product whose silu `name` is.
  [[nodiscard]] const onnx::NodeProto* find_gate(const std::string& name) const {
    const onnx::NodeProto* silu = private_producer(name);
    for (int first = 0; silu != nullptr && is_standard(*silu, "Mul") && first < 2; ++first) {
      const onnx::NodeProto* sigmoid = private_producer(silu->input(first));
      if (sigmoid != nullptr && is_standard(*sigmoid, "Sigmoid") &&
          sigmoid->input(0) == silu->input(1 - first))
        return private_producer(sigmoid->input(0), 2);
    }
    return nullptr;
  }

  void fuse_gate(onnx::NodeProto& node, int first) {
    const onnx::NodeProto* gate = find_gate(node.input(first));
    const onnx::NodeProto* other = private_producer(node.input(1 - first));
    const auto agree = [&](const char* name) {
      return integer_attribute(*gate, name) == integer_attribute(*other, name);
    };
    if (!is_single(gate) || !is_single(other) || gate->input(0) != other->input(0) ||
        !std::ranges::all_of(
            std::array{"K", "N", "bits", "block_size", "accuracy_level", "scales", "zeros"}, agree))
      return;
    take_place_of(node, *gate);
    node.mutable_input()->Add(other->input().begin() + 1, other->input().end());
  }

  onnx::GraphProto& graph_;
  std::unordered_map<std::string, const onnx::TensorProto*> weights_;
  std::unordered_map<std::string, onnx::NodeProto*> producers_;
  std::unordered_map<std::string, int> readers_;
};

}  // namespace

void use_own_products(onnx::GraphProto& graph) { ProductFuser(graph).run(); }

}  // namespace stagepipe

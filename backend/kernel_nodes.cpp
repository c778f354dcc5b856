#include "backend/kernel_nodes.h"

#include "model/graph_edits.h"
#include "model/walk.h"

namespace stagepipe {

bool is_experts(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain && node.op_type() == experts_type;
}

std::array<onnx::NodeProto, 2> products_of_experts(const onnx::NodeProto& experts) {
  const std::int64_t width = integer_attribute(experts, "N");
  const std::int64_t inner = integer_attribute(experts, "inner");
  std::array<onnx::NodeProto, 2> products{experts, experts};
  for (int matrix = 0; matrix < 2; ++matrix) {
    onnx::NodeProto& product = products.at(matrix);
    product.set_op_type(product_type);
    product.mutable_input()->DeleteSubrange(1, product.input_size() - 1);
    for (int part = 0; part < MatrixInput::count; ++part)
      product.add_input(experts.input(experts_first_matrix + matrix * MatrixInput::count + part));
    set_attribute(product, "K", matrix == 0 ? width : inner);
    set_attribute(product, "N",
                  integer_attribute(experts, "experts") * (matrix == 0 ? 2 * inner : width));
  }
  return products;
}

bool is_meeting(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain && node.op_type() == meeting_type;
}

bool is_product(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain && node.op_type() == product_type;
}

bool is_paged_attention(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain && node.op_type() == attention_type;
}

bool is_source_store(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain && node.op_type() == source_store_type;
}

bool is_recurrence(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain &&
         (node.op_type() == convolution_type || node.op_type() == delta_rule_type);
}

std::int64_t source_number(const onnx::NodeProto& node) {
  return node.domain() == kernel_domain ? integer_attribute(node, "source") : 0;
}

std::size_t cache_unit_bytes(const onnx::NodeProto& node) {
  if (is_recurrence(node)) return integer_attribute(node, "state_floats") * sizeof(float);
  return is_paged_attention(node) ? cache_form(node).block_bytes() : 0;
}

std::size_t CacheSizes::units_of(const onnx::NodeProto& node) const {
  if (is_recurrence(node)) return state_slots;
  if (source_number(node) > 0) return source_blocks;
  return integer_attribute(node, "window") > 0 && window_blocks > 0 ? window_blocks : blocks;
}

kernels::MatrixForm matrix_form(const onnx::NodeProto& product) {
  using Form = kernels::MatrixForm;
  const auto size = [&](const char* name) {
    return static_cast<std::size_t>(integer_attribute(product, name));
  };
  return {.depth = size("K"),
          .columns = size("N"),
          .bits = size("bits"),
          .block = size("block_size"),
          .scales = static_cast<Form::Scales>(size("scales")),
          .zeros = static_cast<Form::Zeros>(size("zeros")),
          .is_gated = product.input_size() > MatrixInput::index(1, 0)};
}

bool may_round_rows(const onnx::NodeProto& product) {
  return integer_attribute(product, "accuracy_level") == 4;
}

kernels::CacheForm cache_form(const onnx::NodeProto& attention) {
  return {.heads = static_cast<std::size_t>(integer_attribute(attention, "cache_heads")),
          .size = static_cast<std::size_t>(integer_attribute(attention, "size")),
          .is_fp16 = integer_attribute(attention, "cache_is_fp16") != 0};
}

void hide_matrices(onnx::GraphProto& graph) {
  bool has_any = false;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!is_product(node) && !is_experts(node)) continue;
    const int kept = is_product(node) ? 1 : experts_first_matrix;
    node.mutable_input()->DeleteSubrange(kept, node.input_size() - kept);
    has_any = true;
  }
  if (has_any) drop_unread_weights(graph);
}

}  // namespace stagepipe

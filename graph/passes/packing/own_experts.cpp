#include "graph/passes/packing/own_experts.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>
#include <set>

#include "backend/kernel_nodes.h"
#include "model/external_data.h"
#include "model/graph_edits.h"
#include "model/value_type.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

using WeightsByName = std::map<std::string, const onnx::TensorProto*>;

bool has_known_settings(const onnx::NodeProto& node) {
  static const std::set<std::string> any_value{
      "activation_alpha", "activation_beta", "block_size", "expert_weight_bits", "k",
      "swiglu_limit"};
  static const std::map<std::string, std::int64_t> one_value{
      {"normalize_routing_weights", 1}, {"swiglu_fusion", 1}, {"use_sparse_mixer", 0}};
  const auto is_known = [](const onnx::AttributeProto& attribute) {
    const std::string& name = attribute.name();
    return any_value.contains(name) || one_value.contains(name) ||
           (name == "activation_type" && attribute.s() == "swiglu");
  };
  constexpr int known_inputs = 8;  // No third matrix, and no zero points.
  return std::ranges::all_of(node.attribute(), is_known) &&
         find_attribute(node, "activation_type") != nullptr &&
         std::ranges::all_of(one_value,
                             [&](const auto& setting) {
                               return integer_attribute(node, setting.first) == setting.second;
                             }) &&
         integer_attribute(node, "k", 1) >= 1 && float_attribute(node, "swiglu_limit", 1) > 0 &&
         std::ranges::all_of(node.input() | std::views::drop(known_inputs), &std::string::empty);
}

// Nothing if it stays ONNX Runtime's, to run or to refuse.
std::optional<onnx::NodeProto> as_own_experts(const onnx::NodeProto& node,
                                              const WeightsByName& weights) {
  const auto is = [&](int index, DataType type, const Shape& shape) {
    const auto found = weights.find(input_of(node, index));
    return found != weights.end() && type_of(*found->second).element == type &&
           std::ranges::equal(found->second->dims(), shape) &&
           weight_bytes(*found->second) == tensor_bytes(type, element_count(shape).value_or(0));
  };
  const auto scales = weights.find(input_of(node, 6));
  // ONNX Runtime rounds the activations of 8-bit experts, in a way of its own.
  const std::int64_t bits = integer_attribute(node, "expert_weight_bits", 4);
  const std::int64_t block = integer_attribute(node, "block_size");
  if (!has_known_settings(node) || scales == weights.end() || scales->second->dims_size() != 3 ||
      std::ranges::min(scales->second->dims()) < 1 || bits != 4 || block < 16 || block > 1024 ||
      !std::has_single_bit(static_cast<std::uint64_t>(block)))
    return std::nullopt;
  const std::int64_t experts = scales->second->dims(0);
  const std::int64_t width = scales->second->dims(1);
  const std::int64_t inner = scales->second->dims(2) * block;

  onnx::NodeProto own = node;
  own.mutable_input()->DeleteSubrange(experts_first_matrix,
                                      own.input_size() - experts_first_matrix);
  for (const auto& [first, columns, depth] :
       {std::tuple(2, 2 * inner, width), std::tuple(5, width, inner)}) {
    const std::string bias = input_of(node, first + 2);
    if (columns % std::int64_t{kernels::MatrixForm::panel_columns} != 0 || depth % block != 0 ||
        !is(first, DataType::uint8, {experts, columns, depth * bits / 8}) ||
        !is(first + 1, DataType::fp32, {experts, columns, depth / block}) ||
        (!bias.empty() && !is(first + 2, DataType::fp32, {experts, columns})))
      return std::nullopt;
    for (const std::string& name : {node.input(first), node.input(first + 1), std::string(), bias})
      own.add_input(name);
  }
  own.set_domain(kernel_domain);
  own.set_op_type(experts_type);
  set_attribute(own, "N", width);
  set_attribute(own, "inner", inner);
  set_attribute(own, "experts", experts);
  set_attribute(own, "bits", bits);
  set_attribute(own, "scales", std::to_underlying(kernels::MatrixForm::Scales::fp32));
  return own;
}

}  // namespace

void use_own_experts(onnx::GraphProto& graph) {
  WeightsByName weights;
  for (const onnx::TensorProto& weight : graph.initializer()) weights[weight.name()] = &weight;
  const bool rounds = std::ranges::any_of(graph.node(), [](const onnx::NodeProto& node) {
    return is_contrib(node, "MatMulNBits") && may_round_rows(node);
  });
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!is_contrib(node, "QMoE")) continue;
    if (std::optional<onnx::NodeProto> own = as_own_experts(node, weights)) {
      node = *std::move(own);
      set_attribute(node, "accuracy_level", rounds ? 4 : 0);
    }
  }
}

}  // namespace stagepipe

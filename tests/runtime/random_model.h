#pragma once

#include <random>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "model/value_type.h"

namespace stagepipe {

// A seeded graph over float [rows, 24] values, with skips, splits, shared and transposed weights,
// computed shapes, branches that capture outer values, outputs from anywhere, and shuffled nodes.
class RandomModel {
 public:
  static constexpr std::int64_t width = 24;  // Its square is large enough to stay in the file.

  RandomModel(unsigned seed, int layers) : random_(seed) {
    model_.set_ir_version(8);
    model_.add_opset_import()->set_version(17);
    graph().set_name("random");
    declare(*graph().add_input(), "x");
    for (int i = 0; i < layers; ++i) values_.push_back(add_layer());
    for (const std::string& value : values_) {
      if (value == values_.back() || random_() % 6 == 0) declare(*graph().add_output(), value);
    }
    std::shuffle(graph().mutable_node()->pointer_begin(), graph().mutable_node()->pointer_end(),
                 random_);
  }

  [[nodiscard]] std::string bytes() const { return model_.SerializeAsString(); }

 private:
  onnx::GraphProto& graph() { return *model_.mutable_graph(); }
  std::string fresh_name() { return "v" + std::to_string(name_count_++); }
  std::string any_value() { return values_[random_() % values_.size()]; }

  static void declare(onnx::ValueInfoProto& info, const std::string& name) {
    info.set_name(name);
    *info.mutable_type() = to_onnx({DataType::fp32, {{{.name = "rows"}, {.size = width}}}});
  }

  onnx::NodeProto& add(onnx::GraphProto& to, const char* op_type,
                       const std::vector<std::string>& inputs) {
    onnx::NodeProto& node = *to.add_node();
    node.set_op_type(op_type);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(fresh_name());
    return node;
  }

  std::string apply(const char* op_type, const std::vector<std::string>& inputs) {
    return add(graph(), op_type, inputs).output(0);
  }

  static onnx::AttributeProto& attribute(onnx::NodeProto& node, const char* name,
                                         onnx::AttributeProto::AttributeType type) {
    onnx::AttributeProto& added = *node.add_attribute();
    added.set_name(name);
    added.set_type(type);
    return added;
  }

  // New or used before; raw or typed; an initializer or a Constant.
  std::string any_weight() {
    if (!weights_.empty() && random_() % 3 == 0) return weights_[random_() % weights_.size()];
    std::vector<float> elements(width * width);
    for (float& element : elements) element = std::uniform_real_distribution(-0.3F, 0.3F)(random_);
    onnx::TensorProto weight;
    weight.set_data_type(onnx::TensorProto::FLOAT);
    weight.mutable_dims()->resize(2, width);
    if (random_() % 2 == 0) {
      weight.set_raw_data(elements.data(), elements.size() * sizeof(float));
    } else {
      weight.mutable_float_data()->Assign(elements.begin(), elements.end());
    }
    if (random_() % 2 == 0) {
      onnx::NodeProto& constant = add(graph(), "Constant", {});
      *attribute(constant, "value", onnx::AttributeProto::TENSOR).mutable_t() = weight;
      return weights_.emplace_back(constant.output(0));
    }
    weight.set_name(fresh_name());
    *graph().add_initializer() = weight;
    return weights_.emplace_back(weight.name());
  }

  std::string add_swapped_halves(const std::string& value) {
    onnx::NodeProto& split = add(graph(), "Split", {value});
    split.add_output(fresh_name());
    attribute(split, "axis", onnx::AttributeProto::INT).set_i(1);
    onnx::NodeProto& concat =
        add(graph(), "Concat", {apply("Tanh", {split.output(1)}), split.output(0)});
    attribute(concat, "axis", onnx::AttributeProto::INT).set_i(1);
    return concat.output(0);
  }

  std::string add_branch(const std::string& value) {
    const std::string condition =
        apply("Greater", {apply("ReduceSum", {value}), apply("ReduceSum", {any_value()})});
    onnx::NodeProto& branch = add(graph(), "If", {condition});
    for (const char* name : {"then_branch", "else_branch"}) {
      onnx::GraphProto& body = *attribute(branch, name, onnx::AttributeProto::GRAPH).mutable_g();
      body.set_name(name);
      declare(*body.add_output(), add(body, "MatMul", {any_value(), any_weight()}).output(0));
    }
    return branch.output(0);
  }

  std::string add_layer() {
    const std::string last = values_.back();
    switch (random_() % 7) {
      case 0:
        return apply("Add", {last, any_value()});
      case 1:
        return apply("MatMul", {last, apply("Transpose", {any_weight()})});
      case 2:
        return apply("Reshape", {apply("Transpose", {last}), apply("Shape", {any_value()})});
      case 3:
        return add_swapped_halves(last);
      case 4:
        return add_branch(last);
      default:
        return apply("Tanh", {apply("MatMul", {last, any_weight()})});
    }
  }

  std::mt19937 random_;
  onnx::ModelProto model_;
  std::vector<std::string> values_{"x"};
  std::vector<std::string> weights_;
  int name_count_ = 0;
};

}  // namespace stagepipe

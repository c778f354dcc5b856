#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "model/graph_edits.h"
#include "model/tensor_proto.h"
#include "model/walk.h"

namespace stagepipe {

// Appends standard operators to `nodes` and their constants to `graph`, named `prefix` and a
// number. Each call gives the name of the value that it made.
class NodeWriter {
 public:
  NodeWriter(onnx::GraphProto& graph, NodeList& nodes, std::string prefix)
      : graph_(graph), nodes_(nodes), prefix_(std::move(prefix)) {}

  [[nodiscard]] onnx::NodeProto& last() const { return *nodes_.rbegin(); }

  std::string add(const std::string& op_type, const std::vector<std::string>& inputs) {
    return (*nodes_.Add() = make_node(op_type, inputs, fresh_name())).output(0);
  }

  // With the other node's operator and attributes.
  std::string add_like(const onnx::NodeProto& other, const std::vector<std::string>& inputs) {
    std::string result = add(other.op_type(), inputs);
    last().set_domain(other.domain());
    *last().mutable_attribute() = other.attribute();
    return result;
  }

  std::string cast(const std::string& value, DataType type) {
    std::string result = add("Cast", {value});
    set_attribute(last(), "to", std::to_underlying(type));
    return result;
  }

  std::string constant(const std::vector<std::int64_t>& numbers, const Shape& shape) {
    onnx::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(fresh_name());
    tensor.set_data_type(onnx::TensorProto::INT64);
    tensor.mutable_dims()->Assign(shape.begin(), shape.end());
    tensor.mutable_int64_data()->Assign(numbers.begin(), numbers.end());
    return tensor.name();
  }

  std::string constant(const Value& value) {
    return (*graph_.add_initializer() = to_tensor(fresh_name(), value)).name();
  }

  std::string list(const std::vector<std::int64_t>& numbers) {
    return constant(numbers, {std::ssize(numbers)});
  }

  std::string constant(std::int64_t number) { return constant({number}, {}); }

 private:
  std::string fresh_name() { return prefix_ + std::to_string(count_++); }

  onnx::GraphProto& graph_;
  NodeList& nodes_;
  std::string prefix_;
  int count_ = 0;
};

}  // namespace stagepipe

#include "backend/packed_node.h"

#include <onnx/onnx_pb.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "model/tensor_proto.h"

namespace stagepipe {
namespace {

Node::Attribute read_attribute(const onnx::AttributeProto& attribute) {
  switch (attribute.type()) {
    case onnx::AttributeProto::INT:
      return attribute.i();
    case onnx::AttributeProto::FLOAT:
      return attribute.f();
    case onnx::AttributeProto::STRING:
      return attribute.s();
    case onnx::AttributeProto::TENSOR:
      return value_of(attribute.t(), *std::make_shared<Pool>());
    case onnx::AttributeProto::INTS:
      return std::vector<std::int64_t>(attribute.ints().begin(), attribute.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
    default:
      fail(ErrorKind::invalid, "attribute {} is of a kind that a registered operator cannot take",
           quote(attribute.name()));
  }
}

template <class Input>
std::vector<Input> with_gaps(std::vector<Input> given, const std::vector<bool>& is_given) {
  for (std::ptrdiff_t i = 0; i < std::ssize(is_given); ++i) {
    if (!is_given[i]) given.emplace(given.begin() + i);
  }
  return given;
}

template <class Call>
auto call_operator(const Call& call) {
  try {
    return call();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    fail(ErrorKind::node_failed, "it threw something that is not a std::exception");
  }
}

}  // namespace

PackedNode::PackedNode(const Operator& registered, const std::string& packed)
    : operator_(registered) {
  onnx::NodeProto proto;
  if (!proto.ParseFromString(packed)) fail(ErrorKind::invalid, "the domain stagepipe is reserved");
  node_.name = proto.name();
  node_.output_count = proto.output_size();
  for (const onnx::AttributeProto& attribute : proto.attribute())
    node_.attributes[attribute.name()] = read_attribute(attribute);
  for (const std::string& input : proto.input()) is_given_.push_back(!input.empty());
}

std::size_t PackedNode::given_input_count() const { return std::ranges::count(is_given_, true); }

std::vector<ValueType> PackedNode::infer(std::vector<ValueType> given) const {
  std::vector<ValueType> types =
      call_operator([&] { return operator_.infer(node_, with_gaps(std::move(given), is_given_)); });
  types.resize(node_.output_count);
  if (!std::ranges::all_of(types, &ValueType::is_tensor)) {
    fail(ErrorKind::invalid,
         "the infer function of operator {} must give an element type for each of {}",
         quote(operator_.type), count_of(types.size(), "output"));
  }
  return types;
}

void PackedNode::compute(std::vector<Value> given, Results& results) const {
  call_operator([&] { operator_.compute(node_, with_gaps(std::move(given), is_given_), results); });
}

}  // namespace stagepipe

#include "model/tensor_proto.h"

#include <algorithm>
#include <cstring>

#include <onnx/onnx_pb.h>
// It needs the header above.
#include <onnx/onnx-data.pb.h>

namespace stagepipe {
namespace {

// A typed field may be wider than the elements that it holds; their bits are its low ones.
template <class Stored>
Buffer narrow(const google::protobuf::RepeatedField<Stored>& field, DataType type, Pool& pool) {
  const std::size_t width = std::clamp<std::size_t>(element_bits(type) / 8, 1, sizeof(Stored));
  Buffer bytes = pool.allocate(field.size() * width);
  for (int i = 0; i < field.size(); ++i) std::memcpy(bytes.data() + i * width, &field[i], width);
  return bytes;
}

Buffer read_data(const onnx::TensorProto& tensor, DataType type, Pool& pool) {
  if (type == DataType::string) {
    return pack_strings(
        std::vector<std::string_view>(tensor.string_data().begin(), tensor.string_data().end()),
        pool);
  }
  if (!tensor.float_data().empty()) return narrow(tensor.float_data(), type, pool);
  if (!tensor.double_data().empty()) return narrow(tensor.double_data(), type, pool);
  if (!tensor.int32_data().empty()) return narrow(tensor.int32_data(), type, pool);
  if (!tensor.int64_data().empty()) return narrow(tensor.int64_data(), type, pool);
  if (!tensor.uint64_data().empty()) return narrow(tensor.uint64_data(), type, pool);
  return copy_into(pool, tensor.raw_data());
}

template <class Proto>
Proto parse(std::string_view bytes) {
  Proto proto;
  if (!proto.ParseFromString(bytes))
    fail(ErrorKind::invalid, "it is not an {}", std::string(proto.GetTypeName()));
  return proto;
}

NamedValues parts_of(const onnx::SequenceProto& sequence, const std::string& name, Pool& pool) {
  NamedValues parts;
  for (const onnx::TensorProto& tensor : sequence.tensor_values()) {
    parts.push_back({fmt::format("{}/{}", name, parts.size()), value_of(tensor, pool)});
  }
  return parts;
}

}  // namespace

Value value_of(const onnx::TensorProto& tensor, Pool& pool) {
  const DataType type = data_type_from_onnx(tensor.data_type());
  if (type == DataType::undefined) fail(ErrorKind::invalid, "it is not an ONNX tensor");
  return {type, {tensor.dims().begin(), tensor.dims().end()}, read_data(tensor, type, pool)};
}

NamedValues decode_test_data(std::string_view bytes, const std::string& name, ValueType::Kind kind,
                             Pool& pool) {
  if (kind == ValueType::Kind::sequence)
    return parts_of(parse<onnx::SequenceProto>(bytes), name, pool);
  if (kind == ValueType::Kind::map)
    fail(ErrorKind::unsupported, "give a map in a .npz, as NAME/keys and NAME/values");
  if (kind == ValueType::Kind::optional) {
    const auto optional = parse<onnx::OptionalProto>(bytes);
    if (optional.has_tensor_value()) return {{name, value_of(optional.tensor_value(), pool)}};
    return parts_of(optional.sequence_value(), name, pool);
  }
  const auto tensor = parse<onnx::TensorProto>(bytes);
  return {{tensor.name().empty() ? name : tensor.name(), value_of(tensor, pool)}};
}

onnx::TensorProto to_tensor(const std::string& name, const Value& value) {
  onnx::TensorProto tensor;
  tensor.set_name(name);
  tensor.set_data_type(std::to_underlying(value.type));
  tensor.mutable_dims()->Assign(value.shape.begin(), value.shape.end());
  tensor.set_raw_data(value.bytes.text());
  return tensor;
}

}  // namespace stagepipe

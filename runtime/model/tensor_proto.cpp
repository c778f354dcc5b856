#include "runtime/model/tensor_proto.h"

#include <algorithm>
#include <cstring>

#include <onnx/onnx_pb.h>

namespace stagepipe {
namespace {

// A typed field may be wider than the elements that it holds; their bits are its low ones.
template <class Stored>
Buffer narrow(const google::protobuf::RepeatedField<Stored>& field, DataType type, Pool& pool) {
  const std::size_t width = std::clamp<std::size_t>(element_bits(type) / 8, 1, sizeof(Stored));
  const Buffer bytes = pool.allocate(field.size() * width);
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

}  // namespace

NamedValue decode_tensor_proto(std::string_view bytes, Pool& pool) {
  onnx::TensorProto tensor;
  const DataType type =
      tensor.ParseFromString(bytes) ? data_type_from_onnx(tensor.data_type()) : DataType::undefined;
  if (type == DataType::undefined) fail(ErrorKind::invalid, "it is not an ONNX tensor");
  return {tensor.name(),
          {type, {tensor.dims().begin(), tensor.dims().end()}, read_data(tensor, type, pool)}};
}

}  // namespace stagepipe

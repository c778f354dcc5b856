#include "runtime/ort/tensors.h"

#include <string>
#include <utility>

namespace stagepipe {
namespace {

Buffer pack_ort_strings(const Ort::Value& tensor, std::size_t count, Pool& pool) {
  std::string content(tensor.GetStringTensorDataLength(), '\0');
  std::vector<std::size_t> offsets(count + 1, content.size());
  if (count > 0)
    tensor.GetStringTensorContent(content.data(), content.size(), offsets.data(), count);
  std::vector<std::string_view> strings;
  strings.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    strings.push_back(std::string_view(content).substr(offsets[i], offsets[i + 1] - offsets[i]));
  }
  return pack_strings(strings, pool);
}

}  // namespace

Ort::Value to_ort(const Value& value) {
  const auto type = static_cast<ONNXTensorElementDataType>(value.type);
  if (value.type != DataType::string) {
    static const Ort::MemoryInfo cpu =
        Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    return Ort::Value::CreateTensor(cpu, value.bytes.data(), value.bytes.size(), value.shape.data(),
                                    value.shape.size(), type);
  }
  const Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value tensor =
      Ort::Value::CreateTensor(allocator, value.shape.data(), value.shape.size(), type);
  std::size_t index = 0;
  for (const std::string_view string : unpack_strings(value.bytes)) {
    string.copy(tensor.GetResizedStringTensorElementBuffer(index++, string.size()), string.size());
  }
  return tensor;
}

Value from_ort(Ort::Value tensor, std::shared_ptr<const void> allocator, Pool& pool) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  Value value{.type = data_type_from_onnx(info.GetElementType()), .shape = info.GetShape()};
  if (value.type == DataType::string) {
    value.bytes = pack_ort_strings(tensor, info.GetElementCount(), pool);
    return value;
  }
  struct Owner {
    std::shared_ptr<const void> allocator;
    Ort::Value tensor;
  };
  const std::span bytes(static_cast<std::byte*>(tensor.GetTensorMutableRawData()),
                        tensor_bytes(value.type, info.GetElementCount()));
  value.bytes = Buffer(std::make_shared<Owner>(std::move(allocator), std::move(tensor)), bytes);
  return value;
}

}  // namespace stagepipe

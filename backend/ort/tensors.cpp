#include "backend/ort/tensors.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "tensor/parts.h"

namespace stagepipe {
namespace {

constexpr auto renumbered_types =
    std::to_array<std::pair<std::string_view, int>>({{"UINT2", 24}, {"INT2", 25}, {"FP8E8M0", 26}});

Buffer pack_ort_strings(Ort::ConstValue tensor, std::size_t count, Pool& pool) {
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

Ort::Value copy_to_ort(const Value& value) {
  Ort::Value copy = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), value.shape.data(),
                                             value.shape.size(), data_type_to_ort(value.type));
  copy_to_tensor(value, copy.GetUnowned());
  return copy;
}

Ort::Value parts_to_ort(const NamedValues& parts) {
  if (parts.empty()) return {nullptr};
  const bool is_map = std::ranges::contains(parts, "/keys", &NamedValue::name);
  std::vector<Ort::Value> tensors;
  for (std::size_t i = 0; i < std::max<std::size_t>(parts.size(), is_map ? 2 : 1); ++i) {
    std::string name = "/" + std::to_string(i);
    if (is_map) name = i == 0 ? "/keys" : "/values";
    const auto part = std::ranges::find(parts, name, &NamedValue::name);
    if (part == parts.end())
      fail(ErrorKind::invalid, "a sequence or map input lacks its part NAME{}", name);
    tensors.push_back(copy_to_ort(part->value));
  }
  return is_map ? Ort::Value::CreateMap(tensors[0], tensors[1])
                : Ort::Value::CreateSequence(tensors);
}

void add_parts(Ort::Value value, const std::string& name, NamedValues& parts, Pool& pool) {
  if (value == nullptr || !value.HasValue()) return;
  if (value.IsTensor()) {
    parts.push_back({name, from_ort(std::move(value), nullptr, pool)});
    return;
  }
  const bool is_map = value.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP;
  for (int i = 0; std::cmp_less(i, value.GetCount()); ++i) {
    std::string step = std::to_string(i);
    if (is_map) step = i == 0 ? "keys" : "values";
    add_parts(value.GetValue(i, Ort::AllocatorWithDefaultOptions()),
              fmt::format("{}/{}", name, step), parts, pool);
  }
}

}  // namespace

DataType data_type_from_ort(ONNXTensorElementDataType type) {
  for (const auto& [name, number] : renumbered_types) {
    if (number == type) return data_type_named(name).value_or(DataType::undefined);
  }
  return data_type_from_onnx(type);
}

ONNXTensorElementDataType data_type_to_ort(DataType type) {
  for (const auto& [name, number] : renumbered_types) {
    if (name == name_of(type)) return static_cast<ONNXTensorElementDataType>(number);
  }
  return static_cast<ONNXTensorElementDataType>(type);
}

Ort::Value to_ort(const Value& value) {
  if (value.type == parts_type) return parts_to_ort(unpack_parts("", value));
  if (value.type == DataType::string) return copy_to_ort(value);
  static const Ort::MemoryInfo cpu =
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(cpu, value.bytes.data(), value.bytes.size(), value.shape.data(),
                                  value.shape.size(), data_type_to_ort(value.type));
}

std::vector<Dimension> dimensions_from_ort(Ort::ConstTensorTypeAndShapeInfo info) {
  std::vector<Dimension> dimensions;
  const std::vector<const char*> names = info.GetSymbolicDimensions();
  for (const std::int64_t size : info.GetShape()) {
    const std::string name = names[dimensions.size()];
    dimensions.push_back({.size = std::max<std::int64_t>(size, -1),
                          .name = name.starts_with(unnamed_dimension) ? "" : name});
  }
  return dimensions;
}

Value view_of_tensor(Ort::ConstValue tensor, Pool& pool) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  Value value{.type = data_type_from_ort(info.GetElementType()), .shape = info.GetShape()};
  if (value.type == DataType::string) {
    value.bytes = pack_ort_strings(tensor, info.GetElementCount(), pool);
  } else {
    auto* data = static_cast<std::byte*>(const_cast<void*>(tensor.GetTensorRawData()));
    value.bytes = Buffer(nullptr, {data, tensor_bytes(value.type, info.GetElementCount())});
  }
  return value;
}

void copy_to_tensor(const Value& value, Ort::UnownedValue tensor) {
  if (value.type != DataType::string) {
    auto* data = static_cast<std::byte*>(tensor.GetTensorMutableRawData());
    if (data != value.bytes.data()) std::ranges::copy(value.bytes.span(), data);
    return;
  }
  std::size_t index = 0;
  for (const std::string_view string : unpack_strings(value.bytes)) {
    string.copy(tensor.GetResizedStringTensorElementBuffer(index++, string.size()), string.size());
  }
}

Value from_ort(Ort::Value tensor, std::shared_ptr<const void> allocator, Pool& pool) {
  if (tensor == nullptr || !tensor.HasValue() || !tensor.IsTensor()) {
    NamedValues parts;
    add_parts(std::move(tensor), "", parts, pool);
    return pack_parts(parts, pool);
  }
  Value value = view_of_tensor(tensor.GetConst(), pool);
  if (value.type == DataType::string) return value;
  struct Owner {
    std::shared_ptr<const void> allocator;
    Ort::Value tensor;
  };
  value.bytes =
      Buffer(std::make_shared<Owner>(std::move(allocator), std::move(tensor)), value.bytes.span());
  return value;
}

}  // namespace stagepipe

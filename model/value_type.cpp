#include "model/value_type.h"

#include <algorithm>
#include <array>

#include <onnx/onnx_pb.h>

#include "base/printable.h"

namespace stagepipe {

std::optional<Shape> ValueType::fixed_shape() const {
  if (!dimensions) return std::nullopt;
  Shape shape;
  for (const Dimension& dimension : *dimensions) shape.push_back(dimension.size);
  if (!element_count(shape)) return std::nullopt;
  return shape;
}

bool ValueType::allows(const Shape& shape) const {
  return !dimensions ||
         std::ranges::equal(*dimensions, shape, [](const Dimension& dimension, std::int64_t size) {
           return dimension.size < 0 || dimension.size == size;
         });
}

std::string ValueType::format_dimensions() const {
  if (!dimensions) return "[...]";
  std::string text;
  for (const auto& [size, name] : *dimensions) {
    if (!text.empty()) text += ", ";
    if (size >= 0) {
      text += std::to_string(size);
    } else {
      text += name.empty() ? "?" : printable(name);
    }
  }
  return "[" + text + "]";
}

ValueType fixed_type(DataType element, const Shape& shape) {
  std::vector<Dimension> dimensions;
  for (const std::int64_t size : shape) dimensions.push_back({.size = size});
  return {.element = element, .dimensions = std::move(dimensions)};
}

ValueType type_of(const onnx::TensorProto& tensor) {
  return fixed_type(data_type_from_onnx(tensor.data_type()),
                    {tensor.dims().begin(), tensor.dims().end()});
}

ValueType from_onnx(const onnx::TypeProto& type) {
  ValueType result{.element = data_type_from_onnx(type.tensor_type().elem_type())};
  if (type.has_sequence_type()) result.kind = ValueType::Kind::sequence;
  if (type.has_map_type()) result.kind = ValueType::Kind::map;
  if (type.has_optional_type()) result.kind = ValueType::Kind::optional;
  if (!type.tensor_type().has_shape()) return result;
  std::vector<Dimension>& dimensions = result.dimensions.emplace();
  for (const auto& dimension : type.tensor_type().shape().dim()) {
    const bool fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
    dimensions.push_back(
        {.size = fixed ? dimension.dim_value() : -1, .name = dimension.dim_param()});
  }
  return result;
}

onnx::TypeProto to_onnx(const ValueType& tensor) {
  onnx::TypeProto type;
  type.mutable_tensor_type()->set_elem_type(std::to_underlying(tensor.element));
  if (!tensor.dimensions) return type;
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const auto& [size, name] : *tensor.dimensions) {
    auto& dimension = *shape.add_dim();
    if (size >= 0) {
      dimension.set_dim_value(size);
    } else if (!name.empty()) {
      dimension.set_dim_param(name);
    }
  }
  return type;
}

std::string_view datatype_of(const ValueType& type) {
  constexpr std::array kinds{"UNDEFINED", "SEQUENCE", "MAP", "OPTIONAL"};
  return type.is_tensor() ? name_of(type.element) : kinds.at(std::to_underlying(type.kind));
}

}  // namespace stagepipe

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensor/value.h"

namespace onnx {
class TensorProto;
class TypeProto;
}  // namespace onnx

namespace stagepipe {

[[nodiscard]] ValueType fixed_type(DataType element, const Shape& shape);
[[nodiscard]] ValueType type_of(const onnx::TensorProto& tensor);
[[nodiscard]] ValueType from_onnx(const onnx::TypeProto& type);
[[nodiscard]] onnx::TypeProto to_onnx(const ValueType& tensor);

// The tensor's `name_of`; or SEQUENCE, MAP or OPTIONAL.
[[nodiscard]] std::string_view datatype_of(const ValueType& type);

}  // namespace stagepipe

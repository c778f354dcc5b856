#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/value/value.h"

namespace onnx {
class TensorProto;
class TypeProto;
}  // namespace onnx

namespace stagepipe {

struct Dimension {
  std::int64_t size = -1;  // -1 unless it is fixed.
  std::string name;        // Some that are not fixed have one.
};

// What is known about a value before it is computed.
struct ValueType {
  enum class Kind : std::uint8_t { tensor, sequence, map, optional };

  DataType element = DataType::undefined;            // Undefined unless it is a tensor.
  std::optional<std::vector<Dimension>> dimensions;  // Nothing if even the rank is unknown.
  Kind kind = Kind::tensor;

  [[nodiscard]] bool is_tensor() const { return element != DataType::undefined; }

  // Nothing unless every dimension is fixed.
  [[nodiscard]] std::optional<Shape> fixed_shape() const;
  [[nodiscard]] bool allows(const Shape& shape) const;

  // "[batch, 3, ?]".
  [[nodiscard]] std::string format_dimensions() const;
};

[[nodiscard]] ValueType fixed_type(DataType element, const Shape& shape);
[[nodiscard]] ValueType type_of(const onnx::TensorProto& tensor);
[[nodiscard]] ValueType from_onnx(const onnx::TypeProto& type);
[[nodiscard]] onnx::TypeProto to_onnx(const ValueType& tensor);

}  // namespace stagepipe

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stagepipe/buffer.h"

namespace stagepipe {

// ONNX's element types, by ONNX's numbers. Those not named here still travel between ranks.
enum class DataType : std::uint8_t {
  undefined = 0,
  fp32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  fp16 = 10,
  fp64 = 11,
  uint32 = 12,
  uint64 = 13,
  bf16 = 16,
};

// 0 for `string` and `undefined`.
[[nodiscard]] std::size_t element_bits(DataType type);

// KServe's name ("FP32", "BYTES"), or one in that manner for types that KServe lacks.
[[nodiscard]] std::string_view name_of(DataType type);

using Shape = std::vector<std::int64_t>;

// A tensor: row-major and little-endian. Each string is a 32-bit length, then that many bytes.
// Copying a Value shares its bytes.
struct Value {
  DataType type = DataType::undefined;
  Shape shape;
  Buffer bytes;
};

struct NamedValue {
  std::string name;
  Value value;
};
using NamedValues = std::vector<NamedValue>;

// A tensor of zeros, to be filled through `bytes.as<Element>()`. Throws `invalid`.
[[nodiscard]] Value make_value(DataType type, Shape shape);

// Throws `invalid` unless there is one string for each element.
[[nodiscard]] Value make_strings(Shape shape, const std::vector<std::string>& strings);
[[nodiscard]] std::vector<std::string> strings_of(const Value& value);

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

struct ValueInfo {
  std::string name;
  ValueType type;
};

}  // namespace stagepipe

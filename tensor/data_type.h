#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "stagepipe/value.h"

namespace stagepipe {

// Of a sequence, map or optional, packed into one value.
inline constexpr DataType parts_type{255};

// `undefined` for a number that ONNX does not define.
[[nodiscard]] DataType data_type_from_onnx(std::int64_t number);

[[nodiscard]] std::optional<DataType> data_type_named(std::string_view name);

[[nodiscard]] bool is_integer(DataType type);

// IEEE half precision and bfloat16, as stored. Conversions round to nearest, ties to even.
struct Half {
  Half() = default;
  explicit Half(double number);
  explicit operator double() const;
  std::uint16_t bits = 0;
};

struct BFloat {
  BFloat() = default;
  explicit BFloat(double number);
  explicit operator double() const;
  std::uint16_t bits = 0;
};

// Calls `visitor.operator()<Element>()` with the C++ type that holds one element of `type`.
// Throws `unsupported` for strings, and for types that are not named above.
template <class Visitor>
auto visit_element(DataType type, const Visitor& visitor) {
  // clang-format off
  switch (type) {
    case DataType::fp16: return visitor.template operator()<Half>();
    case DataType::bf16: return visitor.template operator()<BFloat>();
    case DataType::fp32: return visitor.template operator()<float>();
    case DataType::fp64: return visitor.template operator()<double>();
    case DataType::boolean: return visitor.template operator()<bool>();
    case DataType::int8: return visitor.template operator()<std::int8_t>();
    case DataType::int16: return visitor.template operator()<std::int16_t>();
    case DataType::int32: return visitor.template operator()<std::int32_t>();
    case DataType::int64: return visitor.template operator()<std::int64_t>();
    case DataType::uint8: return visitor.template operator()<std::uint8_t>();
    case DataType::uint16: return visitor.template operator()<std::uint16_t>();
    case DataType::uint32: return visitor.template operator()<std::uint32_t>();
    case DataType::uint64: return visitor.template operator()<std::uint64_t>();
    default: fail(ErrorKind::unsupported, "{} values cannot be handled as numbers", name_of(type));
  }
  // clang-format on
}

// Whether `visit_element` takes it.
[[nodiscard]] bool is_number(DataType type);

}  // namespace stagepipe

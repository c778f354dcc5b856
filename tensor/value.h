#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stagepipe/value.h"
#include "tensor/buffer.h"
#include "tensor/data_type.h"
#include "tensor/pool.h"

namespace stagepipe {

// Names a value of one model, on every rank alike.
enum class ValueId : std::uint32_t {};

struct NumberedValue {
  ValueId id{};
  Value value;
};
using NumberedValues = std::vector<NumberedValue>;

// Nothing if a dimension is negative or the count is beyond any machine.
[[nodiscard]] std::optional<std::size_t> element_count(const Shape& shape);

// For a `type` other than `string`.
[[nodiscard]] std::size_t tensor_bytes(DataType type, std::size_t elements);

// "[1, 3, 224, 224]".
[[nodiscard]] std::string format_shape(const Shape& shape);

// Throws `invalid` unless the bytes are exactly what the type and the shape call for.
void check_bytes(const Value& value);

[[nodiscard]] Buffer pack_strings(std::span<const std::string_view> strings, Pool& pool);

// The views point into `packed`. Throws `invalid` if a length runs past its end.
[[nodiscard]] std::vector<std::string_view> unpack_strings(const Buffer& packed);

// These four are for any type that `visit_element` takes.
[[nodiscard]] Value from_integers(DataType type, Shape shape,
                                  std::span<const std::int64_t> integers);
// Of the type's rank.
[[nodiscard]] Value one_number(const ValueType& type, std::int64_t number);
[[nodiscard]] std::vector<double> to_doubles(const Value& value);
[[nodiscard]] std::vector<float> to_floats(DataType type, const Buffer& bytes);

// A copy of `bytes` in the pool, and so aligned for any element.
[[nodiscard]] Buffer copy_into(Pool& pool, std::string_view bytes);

}  // namespace stagepipe

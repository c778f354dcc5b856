#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/buffer.h"
#include "tensor/pool.h"
#include "tensor/data_type.h"
#include "stagepipe/value.h"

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

// A copy of `bytes` in the pool, and so aligned for any element.
[[nodiscard]] Buffer copy_into(Pool& pool, std::string_view bytes);

}  // namespace stagepipe

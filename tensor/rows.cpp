#include "tensor/rows.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace stagepipe {
namespace {

Value join_rows(std::span<const Value> values, Pool& pool) {
  Value joined{values.front().type, values.front().shape};
  joined.shape.front() = 0;
  std::size_t bytes = 0;
  for (const Value& value : values) {
    if (!std::ranges::equal(value.shape | std::views::drop(1),
                            joined.shape | std::views::drop(1))) {
      fail(ErrorKind::node_failed,
           "an output is {} for some rows and {} for others, so this model cannot use --max-batch",
           format_shape(values.front().shape), format_shape(value.shape));
    }
    joined.shape.front() += value.shape.front();
    bytes += value.bytes.size();
  }
  joined.bytes = pool.allocate(bytes);
  std::byte* next = joined.bytes.data();
  for (const Value& value : values) next = std::ranges::copy(value.bytes.span(), next).out;
  return joined;
}

}  // namespace

Value slice_rows(const Value& value, std::size_t first, std::size_t count) {
  const auto rows = static_cast<std::size_t>(value.shape.front());
  if (count == rows) return value;
  const std::size_t row_elements = element_count(value.shape).value_or(0) / rows;
  std::vector<std::string_view> strings;
  if (value.type == DataType::string) strings = unpack_strings(value.bytes);
  const auto offset_of = [&](std::size_t row) -> std::size_t {
    const std::size_t element = row * row_elements;
    if (value.type != DataType::string) return tensor_bytes(value.type, element);
    return element == 0 ? 0 : strings[element - 1].end() - value.bytes.text().begin();
  };
  Value slice{value.type, value.shape,
              value.bytes.slice(offset_of(first), offset_of(first + count) - offset_of(first))};
  slice.shape.front() = static_cast<std::int64_t>(count);
  return slice;
}

NumberedValues join_all_rows(std::vector<NumberedValues> parts, Pool& pool) {
  if (parts.size() == 1) return std::move(parts.front());
  NumberedValues joined = parts.front();
  for (std::size_t i = 0; i < joined.size(); ++i) {
    std::vector<Value> values;
    values.reserve(parts.size());
    for (const NumberedValues& part : parts) values.push_back(part.at(i).value);
    joined[i].value = join_rows(values, pool);
  }
  return joined;
}

}  // namespace stagepipe

#pragma once

#include "tensor/value.h"

namespace stagepipe {

// The `count` largest elements as "value:index" strings, largest first: for each row if `by_row`,
// and otherwise of the whole. An index that has a label gets ":label" too. Throws `invalid` unless
// it holds numbers.
[[nodiscard]] Value classify(const Value& scores, std::uint64_t count, bool by_row,
                             std::span<const std::string> labels);

}  // namespace stagepipe

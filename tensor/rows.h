#pragma once

#include <vector>

#include "tensor/value.h"

namespace stagepipe {

// Rows are a tensor's first axis. Elements must be whole bytes, or strings.

// Shares the value's bytes.
[[nodiscard]] Value slice_rows(const Value& value, std::size_t first, std::size_t count);

// Each of `parts` has the same values in the same order. Throws `node_failed` unless they agree in
// all but their rows; or the pool's `does_not_fit`.
[[nodiscard]] NumberedValues join_all_rows(std::vector<NumberedValues> parts, Pool& pool);

}  // namespace stagepipe

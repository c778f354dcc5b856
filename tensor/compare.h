#pragma once

#include <expected>
#include <string>

#include "tensor/value.h"

namespace stagepipe {

// Whether `actual` is the same answer as `expected`: exact for integers, booleans and strings;
// for floats, within 1e-4 of the largest finite magnitude in `expected` (1e-2 for 16-bit ones),
// with NaN and infinities in the same places. An outlier, such as a masked logit, is left out of
// that magnitude, and held to its own.
// If so, the largest difference as a share of that magnitude; if not, how they differ.
[[nodiscard]] std::expected<double, std::string> compare(const Value& actual,
                                                         const Value& expected);

}  // namespace stagepipe

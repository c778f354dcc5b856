#pragma once

#include <simdjson.h>

#include "tensor/value.h"

namespace stagepipe {

// Reads a tensor's `data`, flat or nested, into bytes from `pool`. Takes bare NaN and Infinity, and
// 1.0 for an integer. `json_bytes` is the whole document's size, which bounds the count.
// Throws `invalid`, naming the element.
[[nodiscard]] Buffer read_json_tensor(simdjson::ondemand::array data, DataType type,
                                      const Shape& shape, std::size_t json_bytes, Pool& pool);

}  // namespace stagepipe

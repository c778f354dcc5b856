#pragma once

#include <string_view>

#include "runtime/value/value.h"

namespace stagepipe {

// Decodes a serialised TensorProto that holds its own data, as in ONNX's test data sets.
// Its name may be empty. Throws `invalid`.
[[nodiscard]] NamedValue decode_tensor_proto(std::string_view bytes, Pool& pool);

}  // namespace stagepipe

#pragma once

#include <memory>

#include <onnxruntime_cxx_api.h>

#include "runtime/value/value.h"

namespace stagepipe {

// Borrows the bytes, so `value` must outlive the result. Strings are copied.
[[nodiscard]] Ort::Value to_ort(const Value& value);

// Takes the tensor's memory, and keeps `allocator` alive with it. Strings are copied into `pool`.
[[nodiscard]] Value from_ort(Ort::Value tensor, std::shared_ptr<const void> allocator, Pool& pool);

}  // namespace stagepipe

#pragma once

#include <memory>

#include "backend/ort/ort_api.h"
#include "tensor/value.h"

namespace stagepipe {

// From 24 on, ONNX Runtime numbers types otherwise than ONNX does.
[[nodiscard]] ONNXTensorElementDataType data_type_to_ort(DataType type);
[[nodiscard]] DataType data_type_from_ort(ONNXTensorElementDataType type);

// A name that starts so stands for none.
inline constexpr std::string_view unnamed_dimension = "stagepipe unnamed ";
[[nodiscard]] std::vector<Dimension> dimensions_from_ort(Ort::ConstTensorTypeAndShapeInfo info);

// Borrows the tensor's bytes. Strings are copied into `pool`.
[[nodiscard]] Value view_of_tensor(Ort::ConstValue tensor, Pool& pool);

// `tensor` has the value's type and shape.
void copy_to_tensor(const Value& value, Ort::UnownedValue tensor);

// Borrows a tensor's bytes, so `value` must outlive the result. Strings and parts are copied.
// Null for a value of no parts: an optional input that is left out.
[[nodiscard]] Ort::Value to_ort(const Value& value);

// Takes a tensor's memory, and keeps `allocator` alive with it. Strings and parts are copied into
// `pool`.
[[nodiscard]] Value from_ort(Ort::Value tensor, std::shared_ptr<const void> allocator, Pool& pool);

}  // namespace stagepipe

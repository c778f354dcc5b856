#pragma once

#include <string_view>

#include "model/value_type.h"

namespace stagepipe {

// For a tensor that holds its own data. Throws `invalid`.
[[nodiscard]] Value value_of(const onnx::TensorProto& tensor, Pool& pool);

// For a value of numbers.
[[nodiscard]] onnx::TensorProto to_tensor(const std::string& name, const Value& value);

// Decodes one file of an ONNX test data set, for an input of this name and kind, into its parts.
// A tensor that has a name of its own keeps it. Throws `invalid`.
[[nodiscard]] NamedValues decode_test_data(std::string_view bytes, const std::string& name,
                                           ValueType::Kind kind, Pool& pool);

}  // namespace stagepipe

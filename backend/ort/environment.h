#pragma once

#include <string>
#include <string_view>

#include "backend/ort/ort_api.h"

namespace stagepipe {

// The one environment of this process. The first call opens the library.
// It logs nothing: every failure comes back as an exception.
[[nodiscard]] Ort::Env& ort_environment();

// For a model given as bytes, whose external data is relative to `folder`.
[[nodiscard]] Ort::SessionOptions ort_options(const std::string& folder, int threads);

// What ONNX Runtime's message says, without its source locations and C++ signatures.
struct OrtFailure {
  std::string node;  // The innermost one that failed. Empty if the message names none.
  std::string op_type;
  std::string reason;  // Printable.
};
[[nodiscard]] OrtFailure parse_ort_failure(std::string_view message);

}  // namespace stagepipe

#pragma once

#include <string>

namespace stagepipe {

[[nodiscard]] std::string onnxruntime_version();

}  // namespace stagepipe

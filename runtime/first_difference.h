#pragma once

#include <string>

#include "model/model.h"
#include "tensor/value.h"

namespace stagepipe {

// Runs a stored model with one node per segment, and in plain ONNX Runtime with every value as an
// output. Returns a sentence that names the first value that differs, or says that none does.
// Needs memory for all values at once.
[[nodiscard]] std::string find_first_difference(const std::filesystem::path& path,
                                                const Operators& operators,
                                                const NamedValues& inputs);

}  // namespace stagepipe

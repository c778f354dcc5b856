#pragma once

#include <string>

#include "base/watched_file.h"

namespace stagepipe {

// For a file that did not parse as a model: what it is instead and what to do, as words that follow
// its name. `cut_short` says that it ended in the middle of a field.
[[nodiscard]] std::string explain_not_onnx(const WatchedFile& file, bool cut_short);

}  // namespace stagepipe

#pragma once

#include <string>

namespace stagepipe {

// From the linker's hashes of this program and of libstagepipe.
[[nodiscard]] std::string build_id();

}  // namespace stagepipe

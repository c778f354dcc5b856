#pragma once

#include <filesystem>
#include <string>

namespace stagepipe {

// From the linker's hashes of libstagepipe and libstagepipe_engine.
[[nodiscard]] std::string build_id();

// The folder that holds this library's lib/, and so bin/.
[[nodiscard]] std::filesystem::path installation();

}  // namespace stagepipe

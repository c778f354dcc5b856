#pragma once

#include <filesystem>
#include <string>

namespace stagepipe {

// From `file`; or else from STAGEPIPE_API_KEY; or else empty. Throws `invalid`.
[[nodiscard]] std::string find_api_key(const std::filesystem::path& file);

}  // namespace stagepipe

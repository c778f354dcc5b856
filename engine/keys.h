#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace stagepipe {

// One a line, from `file`; or else from STAGEPIPE_API_KEY; or else none. Throws `invalid`.
[[nodiscard]] std::vector<std::string> find_api_keys(const std::filesystem::path& file);

}  // namespace stagepipe

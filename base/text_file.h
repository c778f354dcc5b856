#pragma once

#include <filesystem>
#include <string>

namespace stagepipe {

// Up to 256 MiB of UTF-8 from a file or a pipe, without its byte order mark. Throws `invalid`.
[[nodiscard]] std::string read_text_file(const std::filesystem::path& path);

}  // namespace stagepipe

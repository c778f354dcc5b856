#pragma once

#include <filesystem>
#include <string>

namespace stagepipe {

// What Hugging Face's environment variables say, as its own client reads them.
struct HubSettings {
  HubSettings();

  std::filesystem::path cache;
  std::string endpoint;
  std::string token;
  bool is_offline = false;
  long timeout_seconds = 0;
};

// Empty if the file is missing.
[[nodiscard]] std::string first_word(const std::filesystem::path& path);

}  // namespace stagepipe

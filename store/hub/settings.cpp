#include "store/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/words.h"

namespace stagepipe {
namespace {

std::string setting(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool is_on(const std::string& value) {
  return std::ranges::contains(split("1 on yes true", ' '), lowercase(value));
}

// No shell has done this for a variable that systemd or a container sets.
std::string expand(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, setting("HOME", "."));
  return path;
}

}  // namespace

HubSettings::HubSettings()
    : endpoint(setting("HF_ENDPOINT", "https://huggingface.co")),
      is_offline(is_on(setting("HF_HUB_OFFLINE"))),
      timeout_seconds(std::clamp(
          parse_number<long>(setting("HF_HUB_DOWNLOAD_TIMEOUT")).value_or(10), 1L, 86400L)) {
  const std::filesystem::path home =
      expand(setting("HF_HOME", setting("XDG_CACHE_HOME", "~/.cache") + "/huggingface"));
  cache = expand(setting("HF_HUB_CACHE", home / "hub"));
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (is_on(setting("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return;
  const std::string saved = first_word(expand(setting("HF_TOKEN_PATH", home / "token")));
  token = trim(setting("HF_TOKEN", saved));
}

std::string first_word(const std::filesystem::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace stagepipe

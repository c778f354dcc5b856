#include "engine/keys.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"

namespace stagepipe {

std::vector<std::string> find_api_keys(const std::filesystem::path& file) {
  const char* variable = std::getenv("STAGEPIPE_API_KEY");
  if (file.empty() && variable == nullptr) return {};
  const std::string text = file.empty() ? variable : read_text_file(file);
  std::vector<std::string> keys;
  for (const std::string_view line : split(text, '\n')) {
    if (!trim(line).empty()) keys.emplace_back(trim(line));
  }
  if (keys.empty() || std::ranges::any_of(keys | std::views::join, [](char letter) {
        return letter <= ' ' || letter > '~';
      })) {
    fail(ErrorKind::invalid,
         "each API key in {} must be one word of ASCII, on a line of its own; `openssl rand -hex "
         "32` makes one",
         file.empty() ? "STAGEPIPE_API_KEY" : quote(file.string()));
  }
  return keys;
}

}  // namespace stagepipe

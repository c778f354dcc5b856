#include "cli/api_key.h"

#include <algorithm>
#include <cstdlib>

#include "base/text_file.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {

std::string find_api_key(const std::filesystem::path& file) {
  const char* variable = std::getenv("STAGEPIPE_API_KEY");
  if (file.empty() && variable == nullptr) return "";
  std::string key(trim(file.empty() ? variable : read_text_file(file)));
  if (key.empty() ||
      std::ranges::any_of(key, [](char letter) { return letter <= ' ' || letter > '~'; })) {
    fail(ErrorKind::invalid,
         "the API key in {} must be one word of ASCII; `openssl rand -hex 32` makes one",
         file.empty() ? "STAGEPIPE_API_KEY" : quote(file.string()));
  }
  return key;
}

}  // namespace stagepipe

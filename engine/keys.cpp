#include "engine/keys.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include <openssl/crypto.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/sha256.h"
#include "base/text_file.h"
#include "base/words.h"

namespace stagepipe {

Keys::Keys(const KeyOptions& options, const Exposure& exposure)
    : keys_(find_api_keys(options.file)) {
  if (exposure.is_loopback) return;
  if (!are_required() && !options.allow_unauthenticated) {
    fail(ErrorKind::invalid,
         "anyone who can reach {} could use and stop this server; give it a key with "
         "--api-key-file or STAGEPIPE_API_KEY, or add --allow-unauthenticated",
         exposure.host);
  }
  if (are_required() && !exposure.is_encrypted && !options.allow_unencrypted) {
    fail(ErrorKind::invalid,
         "the API key would cross the network to {} in the clear; give --tls-cert and --tls-key, "
         "or --allow-unencrypted if a proxy or the network encrypts it",
         exposure.host);
  }
}

bool Keys::accept(std::string_view offered) const {
  const auto digest = [](std::string_view text) {
    Sha256 hash;
    hash.add(text);
    return hash.finish();
  };
  const std::string theirs = digest(offered);
  return std::ranges::any_of(keys_, [&](const std::string& key) {
    return CRYPTO_memcmp(digest(key).data(), theirs.data(), theirs.size()) == 0;
  });
}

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

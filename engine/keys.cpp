#include "engine/keys.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include <openssl/crypto.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/sha256.h"
#include "base/text_file.h"
#include "base/words.h"

namespace stagepipe {

namespace {

// Empty unless it is a regular file.
std::string stamp_of_keys(const std::filesystem::path& file) {
  struct stat facts{};
  if (stat(file.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) return "";
  return fmt::format("{} {} {}.{}", facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                     facts.st_ctim.tv_nsec);
}

}  // namespace

Keys::Keys(const KeyOptions& options, const std::vector<Exposure>& listeners)
    : stamp_(stamp_of_keys(options.file)),
      keys_(find_api_keys(options.file)),
      are_required_(!keys_.empty()) {
  if (!stamp_.empty()) file_ = std::filesystem::absolute(options.file);
  for (const Exposure& exposure : listeners) {
    if (exposure.is_loopback) continue;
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
}

bool Keys::accept(std::string_view offered) const {
  const auto digest = [](std::string_view text) {
    Sha256 hash;
    hash.add(text);
    return hash.finish();
  };
  const std::string theirs = digest(offered);
  const std::scoped_lock lock(mutex_);
  if (const std::string now = stamp_of_keys(file_); std::exchange(stamp_, now) != now) {
    keys_.clear();
    try {
      if (now.empty()) fail(ErrorKind::invalid, "{} is gone", quote(file_.string()));
      keys_ = find_api_keys(file_);
      spdlog::info("the key file has changed, and has {}", count_of(keys_.size(), "key"));
    } catch (const Error& error) {
      spdlog::warn("no key is accepted for now: {}", error.what());
    }
  }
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

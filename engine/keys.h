#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

namespace stagepipe {

struct KeyOptions {
  std::filesystem::path file;
  bool allow_unauthenticated = false;
  bool allow_unencrypted = false;
};

// Where a front listens.
struct Exposure {
  std::string host;
  bool is_loopback = false;
  bool is_encrypted = false;
};

// Who may use a server. Thread-safe.
class Keys {
 public:
  // Throws `invalid` if, without the options' leave, other machines could use one of its listeners
  // with no key, or would send their keys in the clear.
  Keys(const KeyOptions& options, const std::vector<Exposure>& listeners);

  [[nodiscard]] bool are_required() const { return are_required_; }

  // In a time that tells nothing of the keys. A file that has changed is read again first; while it
  // is missing or unfit, no key is accepted.
  [[nodiscard]] bool accept(std::string_view offered) const;

 private:
  std::filesystem::path file_;  // Empty unless it can be read again.
  mutable std::mutex mutex_;    // For the next two.
  mutable std::string stamp_;
  mutable std::vector<std::string> keys_;
  bool are_required_;
};

// One a line, from `file`; or else from STAGEPIPE_API_KEY; or else none. Throws `invalid`.
[[nodiscard]] std::vector<std::string> find_api_keys(const std::filesystem::path& file);

}  // namespace stagepipe

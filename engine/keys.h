#pragma once

#include <filesystem>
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

// Who may use an engine through one listener.
class Keys {
 public:
  // Throws `invalid` if, without the options' leave, other machines could use it with no key or
  // would send their keys in the clear.
  Keys(const KeyOptions& options, const Exposure& exposure);

  [[nodiscard]] bool are_required() const { return !keys_.empty(); }

  // In a time that tells nothing of the keys.
  [[nodiscard]] bool accept(std::string_view offered) const;

 private:
  std::vector<std::string> keys_;
};

// One a line, from `file`; or else from STAGEPIPE_API_KEY; or else none. Throws `invalid`.
[[nodiscard]] std::vector<std::string> find_api_keys(const std::filesystem::path& file);

}  // namespace stagepipe

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace stagepipe {

// One HTTP request to a model hub, through libcurl.
struct Transfer {
  struct Answer {
    long status = 0;  // 0 if the connection failed or broke; then `failure` says how.
    std::string failure;
    // In lower case. After redirects, the first of each.
    std::map<std::string, std::string> headers;

    // As Retry-After says, in seconds or as a date.
    [[nodiscard]] std::optional<std::chrono::seconds> retry_after() const;
  };

  std::string url;
  std::string token;          // Not sent on to another host.
  long timeout_seconds = 10;  // For connecting, and for any silence after that.
  std::uint64_t from_byte = 0;
  // Gets the status and each piece of a successful body; it may throw. If empty, HEAD is used.
  std::function<void(long status, std::string_view piece)> take;

  // Throws `failed` on `stop`.
  [[nodiscard]] Answer perform(const std::stop_token& stop) const;
};

// Says why, and waits. False at once if that would be for more than five minutes.
[[nodiscard]] bool wait_for_hub(const Transfer::Answer& answer, std::chrono::seconds time,
                                const std::stop_token& stop);

// Percent-encodes all but slashes.
[[nodiscard]] std::string escape_url_path(std::string_view path);

}  // namespace stagepipe

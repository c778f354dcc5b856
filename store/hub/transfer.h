#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace stagepipe {

// One HTTP request to a model hub.
struct Transfer {
  struct Answer {
    long status = 0;  // 0 if the connection failed or broke; then `failure` says how.
    std::string failure;
    std::optional<std::chrono::seconds> retry_after;
    // Of the file that was asked for.
    std::string commit;
    std::string etag;
    std::optional<std::uint64_t> bytes;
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

}  // namespace stagepipe

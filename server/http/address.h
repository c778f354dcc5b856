#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stagepipe {

struct Address {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8000;
  bool is_secure = false;

  // Reads "HOST:PORT", "[::1]:PORT", "HOST", ":PORT" or "PORT", perhaps as an http:// or https://
  // URL. What is left out keeps its default, but https:// has `secure_port`. Throws `invalid`.
  [[nodiscard]] static Address parse(std::string_view text, std::uint16_t secure_port = 8000,
                                     std::uint16_t plain_port = 8000);

  [[nodiscard]] std::string authority() const;  // "HOST:PORT".
  [[nodiscard]] std::string url() const;
};

}  // namespace stagepipe

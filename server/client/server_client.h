#pragma once

#include <chrono>
#include <filesystem>

#include "server/http/address.h"

namespace stagepipe {

// A running server, as `report` and `stop` reach it.
struct ServerClient {
  Address address;
  std::filesystem::path api_key_file;
  std::filesystem::path tls_ca;  // Empty: the system's authorities.

  // Makes one request without a body, and returns the reply's. Throws `unavailable` if nothing
  // answers in time, and `failed` with the body unless the status is 200.
  [[nodiscard]] std::string call(const char* method, const std::string& target,
                                 std::chrono::seconds timeout) const;
};

}  // namespace stagepipe

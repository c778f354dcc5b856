#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <stop_token>

#include "server/http/address.h"

namespace stagepipe {

// A running server, as `chat`, `report` and `stop` reach it.
struct ServerClient {
  Address address;
  std::filesystem::path api_key_file;
  std::filesystem::path tls_ca;  // Empty: the system's authorities.

  // Makes one request without a body, and returns the reply's. Throws `unavailable` if nothing
  // answers in time, and `failed` with the body unless the status is 200.
  [[nodiscard]] std::string call(const char* method, const std::string& target,
                                 std::chrono::seconds timeout) const;

  // Posts JSON, and hands on each piece of a reply of 200 until it ends or `stop` comes. It throws
  // likewise.
  void post(const std::string& target, const std::string& json,
            const std::function<void(std::string_view)>& take, const std::stop_token& stop) const;
};

// The message in the body of an error, in either protocol's form.
[[nodiscard]] std::string reason_in(const std::string& body);

}  // namespace stagepipe

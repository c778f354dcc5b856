#pragma once

#include <chrono>
#include <string>

#include "coordinator/http/address.h"

namespace stagepipe {

// Makes one request without a body, and returns the reply's. Throws `unavailable` if nothing
// answers in time, and `failed` with the body unless the status is 200.
[[nodiscard]] std::string http_call(const Address& address, const std::string& method,
                                    const std::string& target, std::chrono::seconds timeout);

}  // namespace stagepipe

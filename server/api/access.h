#pragma once

#include <vector>

#include "server/http/message.h"

namespace stagepipe {

struct AccessOptions {
  std::vector<std::string> api_keys;       // Empty: none is asked for.
  std::vector<std::string> allowed_hosts;  // More names that the server goes by. "*" is any.
};

// Empty if it has none.
[[nodiscard]] std::string offered_key(const HttpRequest& request);

// The refusal, if the request lacks the key, or a page of another site made a browser send it.
[[nodiscard]] std::optional<HttpReply> check_access(const HttpRequest& request,
                                                    const AccessOptions& options, bool is_health);

}  // namespace stagepipe

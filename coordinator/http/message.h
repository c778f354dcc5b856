#pragma once

#include <cstdint>
#include <functional>
#include <generator>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/error.h"
#include "runtime/memory/buffer.h"

namespace stagepipe {

struct HttpRequest {
  std::string method;
  std::string target;
  std::map<std::string, std::string> headers;  // Names are in lower case.
  Buffer body;                                 // From a Pool, unless it is empty.
};

struct HttpReply {
  unsigned status = 200;
  std::vector<std::pair<std::string, std::string>> headers;
  // Made piece by piece as the client takes it, so a large reply needs little memory.
  std::generator<Buffer> body;
  std::optional<std::uint64_t> body_bytes;  // If it is not known, a large body goes in chunks.
};

// Call it exactly once, from any thread.
using Respond = std::move_only_function<void(HttpReply)>;

// An empty `json` makes an empty body.
[[nodiscard]] HttpReply json_reply(std::string json, unsigned status = 200);

// `{"error": "text"}`, with the status for the error's kind unless one is given.
[[nodiscard]] HttpReply error_reply(const Error& error,
                                    std::optional<unsigned> status = std::nullopt);

// The segments of the target's path, percent-decoded, without the query.
[[nodiscard]] std::vector<std::string> path_segments(std::string_view target);

}  // namespace stagepipe

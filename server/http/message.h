#pragma once

#include <cstdint>
#include <functional>
#include <generator>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/error.h"
#include "tensor/buffer.h"

namespace stagepipe {

struct HttpRequest {
  std::string method;
  std::string target;
  std::map<std::string, std::string> headers;  // Names are in lower case.
  Buffer body;                                 // From a Pool, unless it is empty.
  std::stop_token client_left;

  // Empty if there is none.
  [[nodiscard]] std::string_view header(const std::string& name) const;
  // Of a target such as http://host/v2, as proxies send, moves the host to its header.
  void to_origin_form();
};

// The body of a reply that is written as it comes. Thread-safe.
class BodyStream {
 public:
  struct Part {
    std::string text;
    bool is_last = false;
  };

  void push(std::string_view text, bool is_last);

  // `take` gets all that has been pushed since the last call, as soon as there is any.
  void ask(std::move_only_function<void(Part)> take);

 private:
  void hand_over();

  std::mutex mutex_;
  Part pending_;
  std::move_only_function<void(Part)> take_;
};

struct HttpReply {
  unsigned status = 200;
  std::vector<std::pair<std::string, std::string>> headers;
  // Made piece by piece as the client takes it, so a large reply needs little memory.
  std::generator<Buffer> body;
  std::optional<std::uint64_t> body_bytes;  // If it is not known, a large body goes in chunks.
  std::shared_ptr<BodyStream> stream;               // In place of `body`.
};

// Call it exactly once, from any thread.
using Respond = std::move_only_function<void(HttpReply)>;

// An empty `json` makes an empty body.
[[nodiscard]] HttpReply json_reply(std::string json, unsigned status = 200);

[[nodiscard]] HttpReply text_reply(std::string text, std::string content_type);

[[nodiscard]] HttpReply event_stream_reply(std::shared_ptr<BodyStream> stream);

// `{"error": "text"}`, with the status for the error's kind unless one is given.
[[nodiscard]] HttpReply error_reply(const Error& error,
                                    std::optional<unsigned> status = std::nullopt);

// The segments of the target's path, percent-decoded, without the query.
[[nodiscard]] std::vector<std::string> path_segments(std::string_view target);

// Nothing if the target has no such parameter.
[[nodiscard]] std::optional<std::string> query_parameter(std::string_view target,
                                                         std::string_view name);

}  // namespace stagepipe

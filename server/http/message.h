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
  std::vector<std::string> path;  // Its segments, decoded, but for empty ones.
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  // Names are in lower case.
  Buffer body;                                 // From a Pool, unless it is empty.
  std::stop_token client_left;

  // Empty if there is none.
  [[nodiscard]] std::string_view header(const std::string& name) const;
  // Fills `path` and `query`. Of a target such as http://host/v2, as proxies send, it also takes
  // the host. Throws `invalid`.
  void parse_target();
};

// The body of a reply that is written as it comes. Thread-safe.
class BodyStream {
 public:
  struct Part {
    std::string text;
    bool is_last = false;
    std::optional<Error> failure;  // Why it ends early.
  };

  void push(std::string_view text, bool is_last, std::optional<Error> failure = std::nullopt);

  // `take` gets all that has been pushed since the last call, as soon as there is any.
  void ask(std::move_only_function<void(Part)> take);

 private:
  void hand_over(std::unique_lock<std::mutex> lock);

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
  std::shared_ptr<BodyStream> stream;       // In place of `body`.
  std::optional<ErrorKind> failure;         // If it is an error.
};

// Call it exactly once, from any thread.
using Respond = std::move_only_function<void(HttpReply)>;

// An empty `json` makes an empty body.
[[nodiscard]] HttpReply json_reply(std::string json, unsigned status = 200);

[[nodiscard]] HttpReply json_reply(std::generator<Buffer> pieces);

// Of a reply that is no stream.
[[nodiscard]] std::string whole_body(HttpReply reply);

[[nodiscard]] HttpReply text_reply(std::string text, std::string content_type);

[[nodiscard]] HttpReply event_stream_reply(std::shared_ptr<BodyStream> stream);

// `data` is one line.
[[nodiscard]] inline std::string server_sent_event(const std::string& data) {
  return "data: " + data + "\n\n";
}

// `{"error": "text"}`.
[[nodiscard]] std::string error_json(const Error& error);

[[nodiscard]] unsigned status_for(ErrorKind kind);

// Both have the status and the headers for the error's kind.
[[nodiscard]] HttpReply error_reply(const std::exception& exception);
[[nodiscard]] HttpReply failure_reply(std::string json, ErrorKind kind);

}  // namespace stagepipe

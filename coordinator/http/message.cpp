#include "coordinator/http/message.h"

#include <charconv>

#include "runtime/text/json.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

std::generator<Buffer> in_one_piece(std::string text) { co_yield Buffer(std::move(text)); }

unsigned status_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
    case ErrorKind::node_failed:
    case ErrorKind::no_sequence:
      return 400;
    case ErrorKind::not_found:
      return 404;
    case ErrorKind::does_not_fit:
      return 413;
    case ErrorKind::unsupported:
      return 501;
    case ErrorKind::unavailable:
      return 503;
    case ErrorKind::timed_out:
      return 504;
    case ErrorKind::failed:
    case ErrorKind::model_changed:
      break;
  }
  return 500;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escaped = text.size() >= 3 && text[0] == '%' &&
                         std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    decoded += escaped ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

}  // namespace

HttpReply json_reply(std::string json, unsigned status) {
  const std::size_t bytes = json.size();
  HttpReply reply{.status = status, .body = in_one_piece(std::move(json)), .body_bytes = bytes};
  if (bytes > 0) reply.headers.emplace_back("Content-Type", "application/json");
  return reply;
}

HttpReply error_reply(const Error& error, std::optional<unsigned> status) {
  HttpReply reply = json_reply(fmt::format(R"({{"error":{}}})", json_string(error.what())),
                               status.value_or(status_for(error.kind())));
  if (reply.status == 503) reply.headers.emplace_back("Retry-After", "1");
  return reply;
}

std::vector<std::string> path_segments(std::string_view target) {
  std::vector<std::string> segments;
  for (const std::string_view segment : split(target.substr(0, target.find('?')), '/')) {
    if (!segment.empty()) segments.push_back(percent_decode(segment));
  }
  return segments;
}

}  // namespace stagepipe

#include "server/http/message.h"

#include <charconv>

#include "base/json.h"
#include "base/words.h"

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

std::optional<std::string> query_parameter(std::string_view target, std::string_view name) {
  if (!target.contains('?')) return std::nullopt;
  for (const std::string_view pair : split(target.substr(target.find('?') + 1), '&')) {
    if (pair.contains('=') && pair.substr(0, pair.find('=')) == name)
      return percent_decode(pair.substr(name.size() + 1));
  }
  return std::nullopt;
}

HttpReply text_reply(std::string text, std::string content_type) {
  const std::size_t bytes = text.size();
  return {.headers = {{"Content-Type", std::move(content_type)}},
          .body = in_one_piece(std::move(text)),
          .body_bytes = bytes};
}

HttpReply event_stream_reply(std::shared_ptr<BodyStream> stream) {
  return {.headers = {{"Content-Type", "text/event-stream"}, {"Cache-Control", "no-store"}},
          .body = in_one_piece(""),
          .stream = std::move(stream)};
}

std::string_view HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

void HttpRequest::to_origin_form() {
  if (!target.starts_with("http://") && !target.starts_with("https://")) return;
  target.erase(0, target.find("//") + 2);
  const std::size_t path = target.find_first_of("/?");
  headers["host"] = target.substr(0, path);
  target.erase(0, path);
}

void BodyStream::push(std::string_view text, bool is_last) {
  const std::scoped_lock lock(mutex_);
  pending_.text += text;
  pending_.is_last = is_last;
  hand_over();
}

void BodyStream::ask(std::move_only_function<void(Part)> take) {
  const std::scoped_lock lock(mutex_);
  take_ = std::move(take);
  hand_over();
}

void BodyStream::hand_over() {
  if (take_ && (pending_.is_last || !pending_.text.empty()))
    std::exchange(take_, nullptr)(std::exchange(pending_, {}));
}

}  // namespace stagepipe

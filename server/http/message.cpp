#include "server/http/message.h"

#include <boost/url/parse.hpp>

#include "base/json.h"
#include "base/words.h"

namespace stagepipe {
namespace {

std::generator<Buffer> in_one_piece(std::string text) { co_yield Buffer(std::move(text)); }

}  // namespace

unsigned status_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
    case ErrorKind::node_failed:
    case ErrorKind::no_sequence:
      return 400;
    case ErrorKind::unauthenticated:
      return 401;
    case ErrorKind::forbidden:
      return 403;
    case ErrorKind::not_found:
      return 404;
    case ErrorKind::does_not_fit:
      return 413;
    case ErrorKind::unsupported:
      return 501;
    case ErrorKind::unavailable:
    case ErrorKind::overloaded:
    case ErrorKind::cancelled:
    case ErrorKind::late:
    case ErrorKind::draining:
      return 503;
    case ErrorKind::timed_out:
      return 504;
    case ErrorKind::failed:
    case ErrorKind::model_changed:
      break;
  }
  return 500;
}

HttpReply json_reply(std::string json, unsigned status) {
  const std::size_t bytes = json.size();
  HttpReply reply{.status = status, .body = in_one_piece(std::move(json)), .body_bytes = bytes};
  if (bytes > 0) reply.headers.emplace_back("Content-Type", "application/json");
  return reply;
}

std::string error_json(const Error& error) {
  return R"({"error":)" + json_string(error.what()) + "}";
}

HttpReply error_reply(const std::exception& exception) {
  const Error error = to_error(exception);
  return failure_reply(error_json(error), error.kind());
}

HttpReply failure_reply(std::string json, ErrorKind kind) {
  HttpReply reply = json_reply(std::move(json), status_for(kind));
  reply.failure = kind;
  if (reply.status == 503) reply.headers.emplace_back("Retry-After", "1");
  if (reply.status == 401)
    reply.headers.emplace_back("WWW-Authenticate", R"(Basic realm="stagepipe", charset="UTF-8")");
  return reply;
}

HttpReply text_reply(std::string text, std::string content_type) {
  const std::size_t bytes = text.size();
  return {.headers = {{"Content-Type", std::move(content_type)}},
          .body = in_one_piece(std::move(text)),
          .body_bytes = bytes};
}

HttpReply json_reply(std::generator<Buffer> pieces) {
  return {.headers = {{"Content-Type", "application/json"}}, .body = std::move(pieces)};
}

std::string whole_body(HttpReply reply) {
  std::string text;
  for (const Buffer& piece : reply.body) text += piece.text();
  return text;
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

void HttpRequest::parse_target() {
  namespace urls = boost::urls;
  auto url =
      target.starts_with('/') ? urls::parse_origin_form(target) : urls::parse_absolute_uri(target);
  if (!url) {
    fail(ErrorKind::invalid, "{} is not a URL's path; percent-encode names that need it",
         quote(target));
  }
  if (url->has_authority()) headers["host"] = url->encoded_host_and_port();
  for (std::string segment : url->segments()) {
    if (!segment.empty()) path.push_back(std::move(segment));
  }
  for (const urls::param& parameter : url->params()) query.emplace(parameter.key, parameter.value);
}

void BodyStream::push(std::string_view text, bool is_last, std::optional<Error> failure) {
  std::unique_lock lock(mutex_);
  pending_.text += text;
  pending_.is_last = is_last;
  pending_.failure = std::move(failure);
  hand_over(std::move(lock));
}

void BodyStream::ask(std::move_only_function<void(Part)> take) {
  std::unique_lock lock(mutex_);
  take_ = std::move(take);
  hand_over(std::move(lock));
}

// The taker may ask again at once.
void BodyStream::hand_over(std::unique_lock<std::mutex> lock) {
  if (!take_ || (!pending_.is_last && pending_.text.empty())) return;
  auto take = std::exchange(take_, nullptr);
  Part part = std::exchange(pending_, {});
  lock.unlock();
  take(std::move(part));
}

}  // namespace stagepipe

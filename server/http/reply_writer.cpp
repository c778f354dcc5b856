#include "server/http/reply_writer.h"

#include <boost/beast/http/status.hpp>
#include <fmt/chrono.h>

#include "base/byte_size.h"
#include "server/http/from_any_thread.h"

namespace stagepipe {
namespace {

// For each part of a reply, which holds memory that others need. Past it, the connection is closed.
constexpr std::chrono::duration<double> write_timeout{10};
constexpr std::size_t write_bytes = 256_KiB;

std::vector<Buffer> with_framing(std::string prefix, std::vector<Buffer> pieces, bool chunked,
                                 bool is_last) {
  if (const std::size_t bytes = total_bytes(pieces); chunked && bytes > 0) {
    prefix += fmt::format("{:x}\r\n", bytes);
    pieces.emplace_back("\r\n");
  }
  if (chunked && is_last) pieces.emplace_back("0\r\n\r\n");
  pieces.emplace(pieces.begin(), std::move(prefix));
  return pieces;
}

const std::string& date_header() {
  thread_local std::time_t second = 0;
  thread_local std::string header;
  if (const std::time_t now = std::time(nullptr); std::exchange(second, now) != now)
    header = fmt::format("Date: {:%a, %d %b %Y %T} GMT\r\n", fmt::gmtime(now));
  return header;
}

}  // namespace

ReplyWriter::ReplyWriter(ClientSocket& client, std::chrono::duration<double> client_timeout)
    : client_(client), timeout_(std::min(write_timeout, client_timeout)) {}

boost::asio::awaitable<void> ReplyWriter::write_continue() {
  return send({Buffer("HTTP/1.1 100 Continue\r\n\r\n")});
}

boost::asio::awaitable<void> ReplyWriter::write(HttpReply reply) {
  std::vector<Buffer> pieces;
  std::optional<decltype(reply.body.begin())> piece;
  bool is_last = false;
  const auto take_pieces = [&] {
    if (!piece) piece.emplace(reply.body.begin());
    for (std::size_t bytes = 0; *piece != reply.body.end() && bytes < write_bytes; ++*piece)
      bytes += pieces.emplace_back(**piece).size();
    is_last = *piece == reply.body.end();
  };
  if (!reply.stream) take_pieces();
  if (!reply.body_bytes && is_last) reply.body_bytes = total_bytes(pieces);
  const bool chunked = !reply.body_bytes && terms_.takes_chunks;
  if (!reply.body_bytes && !chunked) close_after_reply();

  std::string prefix = format_header(reply, chunked);
  if (!terms_.wants_body) co_return co_await send(std::vector{Buffer(prefix)});
  while (true) {
    co_await send(
        with_framing(std::exchange(prefix, {}), std::exchange(pieces, {}), chunked, is_last));
    if (is_last) break;
    if (!reply.stream) {
      take_pieces();
      continue;
    }
    client_.watch();
    auto start = [&reply](std::move_only_function<void(BodyStream::Part)> take) {
      reply.stream->ask(std::move(take));
    };
    const std::unique_ptr<BodyStream::Part> part =
        co_await from_any_thread<BodyStream::Part>(start);
    pieces.emplace_back(std::move(part->text));
    is_last = part->is_last;
  }
}

std::string ReplyWriter::format_header(const HttpReply& reply, bool chunked) const {
  const std::string_view reason =
      boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(reply.status));
  std::string text =
      fmt::format("HTTP/1.1 {} {}\r\nX-Content-Type-Options: nosniff\r\n", reply.status, reason);
  text += date_header();
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  if (reply.body_bytes) text += fmt::format("Content-Length: {}\r\n", *reply.body_bytes);
  if (chunked) text += "Transfer-Encoding: chunked\r\n";
  return text +
         (terms_.keep_alive ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
}

boost::asio::awaitable<void> ReplyWriter::send(std::vector<Buffer> pieces) {
  std::vector<boost::asio::const_buffer> views;
  views.reserve(pieces.size());
  for (const Buffer& piece : pieces) views.emplace_back(piece.data(), piece.size());
  co_await client_.write(std::move(views), timeout_);
}

}  // namespace stagepipe

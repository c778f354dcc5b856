#include "server/http/connection.h"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "base/words.h"
#include "server/http/from_any_thread.h"
#include "server/http/reply_writer.h"

namespace stagepipe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;
using Parser = http::request_parser<http::buffer_body>;

// Past any of these times, the connection is closed.
constexpr auto idle_timeout = 600s;    // For the next request to begin.
constexpr auto discard_timeout = 10s;  // For the rest of a body that was refused.

constexpr std::uint32_t max_header_bytes = 64_KiB;
constexpr std::size_t read_bytes = 64_KiB;
// Of a refused body. Past it, the connection ends.
constexpr std::uint64_t max_skipped_bytes = 16_MiB;

[[noreturn]] void fail_not_http(const boost::system::error_code& error) {
  fail(ErrorKind::invalid, "the request is not valid HTTP: {}", error.message());
}

[[noreturn]] void fail_too_many() {
  fail(ErrorKind::overloaded, "too many connections are open (--max-connections); try again later");
}

class Connection {
 public:
  Connection(asio::ip::tcp::socket socket, ConnectionContext& context)
      : client_(std::move(socket), context.tls, context.clients),
        context_(context),
        timeout_(context.options.client_timeout_seconds),
        writer_(client_, timeout_) {}
  ~Connection() { client_.mark_left(); }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // It ends by the exception for a closed socket.
  asio::awaitable<void> run() {
    if (context_.clients.size() > context_.options.max_connections) client_.mark_spare();
    if (context_.clients.size() > context_.options.max_connections + spare_connections)
      ClientSocket::drop_a_spare(context_.clients);
    client_.expire_after(timeout_);
    co_await client_.handshake();
    std::optional<Error> refusal;
    try {
      while (co_await answer_one()) {
      }
    } catch (const Error& error) {
      refusal = error;
    }
    if (refusal) {
      writer_.close_after_reply();
      co_await writer_.write(error_reply(*refusal));
    }
    // Closing with unread input resets the connection, and the client would lose our reply.
    client_.end_output();
    client_.expire_after(discard_timeout);
    while (true) co_await client_.read_some(asio::buffer(scrap()));
  }

 private:
  // Never read, so all connections share it.
  static std::array<char, read_bytes>& scrap() {
    static thread_local std::array<char, read_bytes> bytes;
    return bytes;
  }

  asio::awaitable<void> read_more() {
    constexpr std::size_t first_bytes = 4_KiB;
    if (input_.size() >= 2UZ * max_header_bytes) fail_not_http(http::error::buffer_overflow);
    input_.commit(co_await client_.read_some(
        input_.prepare(std::max(first_bytes, input_.capacity() - input_.size()))));
  }

  // False if it needs more input.
  bool parse(Parser& parser) {
    if (input_.size() == 0) return false;
    boost::system::error_code error;
    input_.consume(parser.put(input_.data(), error));
    if (error && error != http::error::need_more && error != http::error::need_buffer)
      fail_not_http(error);
    return error != http::error::need_more;
  }

  asio::awaitable<bool> answer_one() {
    Parser parser;
    parser.header_limit(max_header_bytes);
    parser.body_limit(std::numeric_limits<std::uint64_t>::max());
    if (writer_.keeps_alive()) client_.expire_after(idle_timeout);
    if (input_.size() == 0) co_await read_more();
    client_.expire_after(timeout_);
    while (!parser.is_header_done()) {
      if (!parse(parser)) co_await read_more();
    }
    const auto& header = parser.get();
    writer_.begin({.keep_alive = header.keep_alive() && !client_.is_spare(),
                   .takes_chunks = header.version() >= 11,
                   .wants_body = header.method() != http::verb::head});
    HttpRequest request{.method = std::string(header.method_string()),
                        .target = std::string(header.target()),
                        .client_left = client_.left()};
    for (const auto& field : header)
      request.headers[lowercase(field.name_string())] = field.value();
    request.parse_target();
    // Its body's end would be unknown, and the rest taken for the next request.
    if (header.contains(http::field::transfer_encoding) && !parser.chunked())
      fail_not_http(http::error::bad_transfer_encoding);
    if (client_.is_spare() && !context_.handler.is_vital(request)) fail_too_many();
    const bool expects_continue =
        header.version() >= 11 && lowercase(request.header("expect")) == "100-continue";

    if (std::optional<HttpReply> refusal = screen(request, parser.content_length().value_or(0))) {
      const std::uint64_t length = parser.content_length().value_or(0);
      if (parser.chunked() || length > max_skipped_bytes || expects_continue)
        writer_.close_after_reply();
      co_await writer_.write(*std::move(refusal));
      if (writer_.keeps_alive()) co_await skip(length);
      co_return writer_.keeps_alive();
    }
    if (expects_continue && !parser.is_done()) co_await writer_.write_continue();
    if (parser.chunked()) {
      request.body = co_await read_chunks(&parser);
    } else if (!parser.is_done()) {
      request.body = co_await read_body(parser.content_length().value_or(0));
    }
    co_await answer(std::move(request));
    co_return writer_.keeps_alive();
  }

  asio::awaitable<void> answer(HttpRequest request) {
    ++context_.unwritten_replies;
    const std::shared_ptr<void> count_down(nullptr,
                                           [this](void*) { --context_.unwritten_replies; });
    client_.watch_before_reply();
    auto start = [this, &request](Respond respond) {
      context_.handler.handle(std::move(request), std::move(respond));
    };
    const std::unique_ptr<HttpReply> reply = co_await from_any_thread<HttpReply>(start);
    co_await writer_.write(std::move(*reply));
  }

  [[nodiscard]] std::optional<HttpReply> screen(const HttpRequest& request,
                                                std::uint64_t length) const {
    if (std::optional<HttpReply> refusal = context_.handler.screen(request)) return refusal;
    if (length > context_.options.max_body_bytes) return error_reply(too_large());
    if (length > context_.pool.room_bytes())
      return error_reply(queue_refusal(context_.pool, length));
    return std::nullopt;
  }

  [[nodiscard]] Error too_large() const {
    return {ErrorKind::does_not_fit,
            fmt::format("the body is larger than {}; send less, or raise --max-body-bytes",
                        format_bytes(context_.options.max_body_bytes))};
  }

  asio::awaitable<void> skip(std::uint64_t length) {
    const std::size_t buffered = std::min<std::uint64_t>(length, input_.size());
    input_.consume(buffered);
    client_.expire_after(discard_timeout);
    for (length -= buffered; length > 0;)
      length -= co_await client_.read_some(asio::buffer(scrap(), length));
  }

  // A client that only promises a large body takes little of the queue.
  asio::awaitable<Buffer> read_body(std::uint64_t length) {
    Buffer body;
    grow(body, length > 4_MiB ? 1_MiB : length);
    std::size_t filled = asio::buffer_copy(asio::buffer(body.data(), body.size()), input_.data());
    input_.consume(filled);
    for (std::size_t renew_at = 0; filled < length;) {
      if (filled == body.size()) grow(body, length > 16 * filled ? 8 * filled : length);
      keep_pace(filled, renew_at);
      filled +=
          co_await client_.read_some(asio::buffer(body.data() + filled, body.size() - filled));
    }
    co_return body;
  }

  asio::awaitable<Buffer> read_chunks(Parser* parser) {
    Buffer body;
    std::size_t filled = 0;
    input_.reserve(read_bytes);
    for (std::size_t renew_at = 0; !parser->is_done();) {
      if (filled == body.size())
        grow(body, std::min<std::uint64_t>(std::max(2 * filled, read_bytes),
                                           context_.options.max_body_bytes + 1));
      http::buffer_body::value_type& room = parser->get().body();
      room.data = body.data() + filled;
      room.size = body.size() - filled;
      const bool has_input = parse(*parser);
      filled = body.size() - room.size;
      if (filled > context_.options.max_body_bytes) throw too_large();
      keep_pace(filled, renew_at);
      if (!has_input) co_await read_more();
    }
    input_.shrink_to_fit();
    co_return body.slice(0, filled);
  }

  void keep_pace(std::size_t filled, std::size_t& renew_at) {
    if (filled < renew_at) return;
    renew_at = filled + read_bytes;
    client_.expire_after(timeout_);
  }

  void grow(Buffer& body, std::uint64_t bytes) const {
    const std::optional<Buffer> larger = context_.pool.try_allocate(bytes);
    if (larger) std::ranges::copy(body.span(), larger->data());
    body = larger.value_or(Buffer());
    if (!larger) throw queue_refusal(context_.pool, bytes);
  }

  ClientSocket client_;
  ConnectionContext& context_;
  std::chrono::duration<double> timeout_;
  boost::beast::flat_buffer input_;
  ReplyWriter writer_;
};

}  // namespace

asio::awaitable<void> serve_connection(asio::ip::tcp::socket socket, ConnectionContext* context) {
  Connection connection(std::move(socket), *context);
  co_await connection.run();
}

}  // namespace stagepipe

#include "coordinator/http/connection.h"

#include <algorithm>
#include <limits>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>

#include "runtime/text/words.h"

namespace stagepipe {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using namespace std::chrono_literals;
using Parser = http::request_parser<http::buffer_body>;

// Past any of these times, the connection is closed.
constexpr auto idle_timeout = 600s;  // For the next request's header.
constexpr auto read_timeout = 30s;   // For any more of a body.
constexpr auto write_timeout =
    10s;  // For each `write_bytes` of a reply, which holds memory that others need.
constexpr auto discard_timeout = 10s;  // For the rest of a body that was refused.

constexpr std::uint32_t max_header_bytes = 64_KiB;
constexpr std::size_t read_bytes = 64_KiB;
constexpr std::size_t write_bytes = 256_KiB;

class Connection {
 public:
  Connection(asio::ip::tcp::socket socket, ConnectionContext& context)
      : stream_(std::move(socket)), context_(context) {
    ++context_.open_connections;
  }
  ~Connection() { --context_.open_connections; }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  asio::awaitable<void> run() {
    stream_.socket().set_option(asio::ip::tcp::no_delay(true));
    std::optional<Error> refusal;
    try {
      if (context_.open_connections > HttpServer::max_connections) {
        fail(ErrorKind::unavailable, "too many connections are open; try again later");
      }
      while (co_await answer_one()) {
      }
    } catch (const Error& error) {
      refusal = error;
    } catch (const boost::system::system_error& error) {
      const bool is_http =
          error.code().category() == http::make_error_code(http::error::bad_method).category();
      if (is_http && error.code() != http::error::end_of_stream) {
        refusal =
            Error(ErrorKind::invalid, "the request is not valid HTTP: " + error.code().message());
      }
    }
    if (refusal) {
      keep_alive_ = false;
      co_await write(error_reply(*refusal));
    }
    co_await hang_up();
  }

 private:
  asio::awaitable<bool> answer_one() {
    Parser parser;
    parser.header_limit(max_header_bytes);
    parser.body_limit(std::numeric_limits<std::uint64_t>::max());
    stream_.expires_after(idle_timeout);
    co_await http::async_read_header(stream_, input_, parser);
    const auto& header = parser.get();
    keep_alive_ = header.keep_alive();
    takes_chunks_ = header.version() >= 11;
    wants_body_ = header.method() != http::verb::head;

    HttpRequest request{.method = std::string(header.method_string()),
                        .target = std::string(header.target())};
    for (const auto& field : header)
      request.headers[lowercase(field.name_string())] = field.value();
    if (!parser.is_done()) request.body = co_await read_body(&parser);

    ++context_.unwritten_replies;
    const std::shared_ptr<void> count_down(nullptr,
                                           [this](void*) { --context_.unwritten_replies; });
    const std::unique_ptr<HttpReply> reply = co_await ask_handler(std::move(request));
    co_await write(std::move(*reply));
    co_return keep_alive_;
  }

  asio::awaitable<Buffer> read_body(Parser* parser) {
    Buffer body;
    grow(body, parser->content_length().value_or(read_bytes));
    if (beast::iequals(parser->get()[http::field::expect], "100-continue")) {
      co_await write_all(std::vector{Buffer("HTTP/1.1 100 Continue\r\n\r\n")});
    }
    input_.reserve(std::min(read_bytes, body.size()));
    std::size_t filled = 0;
    while (!parser->is_done()) {
      if (filled == body.size()) grow(body, 2 * filled);
      http::buffer_body::value_type& room = parser->get().body();
      room.data = body.data() + filled;
      room.size = body.size() - filled;
      stream_.expires_after(read_timeout);
      const auto [error, count] = co_await http::async_read_some(
          stream_, input_, *parser, asio::as_tuple(asio::use_awaitable));
      if (error && error != http::error::need_buffer) throw boost::system::system_error(error);
      filled = body.size() - room.size;
    }
    input_.shrink_to_fit();
    co_return body.slice(0, filled);
  }

  void grow(Buffer& body, std::uint64_t bytes) const {
    const std::optional<Buffer> larger = context_.pool.try_allocate(bytes);
    if (larger) std::ranges::copy(body.span(), larger->data());
    body = larger.value_or(Buffer());
    if (!larger) throw queue_refusal(context_.pool, bytes);
  }

  asio::awaitable<std::unique_ptr<HttpReply>> ask_handler(HttpRequest request) {
    const auto start = [this](auto resume, HttpRequest asked) {
      context_.handler(
          std::move(asked),
          [resume = std::move(resume), executor = stream_.get_executor()](HttpReply reply) mutable {
            asio::post(executor, [resume = std::move(resume),
                                  boxed = std::make_unique<HttpReply>(std::move(reply))]() mutable {
              resume(std::move(boxed));
            });
          });
    };
    return asio::async_initiate<const asio::use_awaitable_t<>, void(std::unique_ptr<HttpReply>)>(
        start, asio::use_awaitable, std::move(request));
  }

  asio::awaitable<void> write(HttpReply reply) {
    auto piece = reply.body.begin();
    const auto take_pieces = [&] {
      std::vector<Buffer> pieces;
      for (std::size_t bytes = 0; piece != reply.body.end() && bytes < write_bytes; ++piece) {
        pieces.push_back(*piece);
        bytes += pieces.back().size();
      }
      return pieces;
    };
    std::vector<Buffer> pieces = take_pieces();
    if (!reply.body_bytes && piece == reply.body.end()) reply.body_bytes = total_bytes(pieces);
    const bool chunked = !reply.body_bytes && takes_chunks_;
    keep_alive_ = keep_alive_ && (reply.body_bytes || chunked);

    std::string prefix = format_header(reply, chunked);
    if (!wants_body_) co_return co_await write_all(std::vector{Buffer(prefix)});
    while (true) {
      const bool is_last = piece == reply.body.end();
      if (const std::size_t bytes = total_bytes(pieces); chunked && bytes > 0) {
        prefix += fmt::format("{:x}\r\n", bytes);
        pieces.emplace_back("\r\n");
      }
      if (chunked && is_last) pieces.emplace_back("0\r\n\r\n");
      pieces.emplace(pieces.begin(), std::exchange(prefix, {}));
      co_await write_all(std::move(pieces));
      if (is_last) break;
      pieces = take_pieces();
    }
  }

  [[nodiscard]] std::string format_header(const HttpReply& reply, bool chunked) const {
    std::string text =
        fmt::format("HTTP/1.1 {} {}\r\n", reply.status,
                    std::string_view(http::obsolete_reason(http::int_to_status(reply.status))));
    for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
    if (reply.body_bytes) text += fmt::format("Content-Length: {}\r\n", *reply.body_bytes);
    if (chunked) text += "Transfer-Encoding: chunked\r\n";
    return text + (keep_alive_ ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
  }

  asio::awaitable<void> write_all(std::vector<Buffer> pieces) {
    std::vector<asio::const_buffer> views;
    views.reserve(pieces.size());
    for (const Buffer& piece : pieces) views.emplace_back(piece.data(), piece.size());
    beast::buffers_suffix<std::vector<asio::const_buffer>> rest(views);
    std::size_t renew_at = std::numeric_limits<std::size_t>::max();
    for (std::size_t left = total_bytes(pieces); left > 0;) {
      if (left <= renew_at) {
        stream_.expires_after(write_timeout);
        renew_at = left - std::min(left, write_bytes);
      }
      const std::size_t written = co_await stream_.async_write_some(rest, asio::use_awaitable);
      rest.consume(written);
      left -= written;
    }
  }

  // Closing with unread input resets the connection, and the client would lose our reply.
  asio::awaitable<void> hang_up() {
    stream_.socket().shutdown(asio::socket_base::shutdown_send);
    stream_.expires_after(discard_timeout);
    input_.clear();
    while (true) co_await stream_.async_read_some(input_.prepare(read_bytes), asio::use_awaitable);
  }

  beast::tcp_stream stream_;
  ConnectionContext& context_;
  beast::flat_buffer input_{2 * std::size_t{max_header_bytes}};
  bool keep_alive_ = false;
  bool takes_chunks_ = false;
  bool wants_body_ = true;
};

}  // namespace

asio::awaitable<void> serve_connection(asio::ip::tcp::socket socket, ConnectionContext* context) {
  Connection connection(std::move(socket), *context);
  co_await connection.run();  // It ends by the exception for a closed socket, which is dropped.
}

}  // namespace stagepipe

// The least that a Beast server can do, on one thread: it echoes each request's body.
// Listens on a free port of the loopback address, and prints that port.

#include <cstdio>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;

asio::awaitable<void> echo(tcp::socket socket) {
  socket.set_option(tcp::no_delay(true));
  for (boost::beast::flat_buffer input;;) {
    http::request<http::string_body> request;
    co_await http::async_read(socket, input, request);
    http::response<http::string_body> reply(http::status::ok, 11, std::move(request.body()));
    reply.prepare_payload();
    co_await http::async_write(socket, reply);
  }
}

asio::awaitable<void> accept_all(tcp::acceptor acceptor) {
  while (true)
    asio::co_spawn(acceptor.get_executor(), echo(co_await acceptor.async_accept()), asio::detached);
}

}  // namespace

int main() {
  try {
    asio::io_context io(1);
    tcp::acceptor acceptor(io, {asio::ip::address_v4::loopback(), 0});
    std::printf("%d\n", acceptor.local_endpoint().port());
    std::fflush(stdout);
    asio::co_spawn(io, accept_all(std::move(acceptor)), asio::detached);
    io.run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

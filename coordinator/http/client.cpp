#include "coordinator/http/client.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

#include "runtime/error.h"
#include "runtime/text/printable.h"

namespace stagepipe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Response = http::response<http::string_body>;

asio::awaitable<Response> exchange(Address address, http::request<http::empty_body> request) {
  const auto executor = co_await asio::this_coro::executor;
  asio::ip::tcp::socket socket(executor);
  const auto endpoints =
      asio::ip::tcp::resolver(executor).resolve(address.host, std::to_string(address.port));
  co_await asio::async_connect(socket, endpoints);
  co_await http::async_write(socket, request);
  boost::beast::flat_buffer input;
  Response response;
  co_await http::async_read(socket, input, response);
  co_return response;
}

}  // namespace

std::string http_call(const Address& address, const std::string& method, const std::string& target,
                      std::chrono::seconds timeout) {
  http::request<http::empty_body> request(http::string_to_verb(method), target, 11);
  request.set(http::field::host, address.url().substr(std::string_view("http://").size()));
  request.prepare_payload();
  std::optional<Response> response;
  asio::io_context io;
  asio::co_spawn(io, exchange(address, std::move(request)),
                 [&](const std::exception_ptr& thrown, Response got) {
                   if (thrown) std::rethrow_exception(thrown);
                   response = std::move(got);
                 });
  try {
    io.run_for(timeout);
  } catch (const boost::system::system_error& error) {
    fail(ErrorKind::unavailable, "no server answers at {}: {}; give its address with --url",
         address.url(), error.code().message());
  }
  if (!response)
    fail(ErrorKind::unavailable, "{} did not answer within {} s", address.url(), timeout.count());
  if (response->result_int() != 200) {
    fail(ErrorKind::failed, "{} answered {}: {}", address.url(), response->result_int(),
         printable(response->body().substr(0, 500)));
  }
  return std::move(response->body());
}

}  // namespace stagepipe

#include "server/http/server.h"

#include <future>
#include <thread>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "base/descriptor.h"
#include "server/http/connection.h"

namespace stagepipe {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using namespace std::chrono_literals;

tcp::endpoint resolve(asio::io_context& io, const Address& address) {
  const auto found = tcp::resolver(io).resolve(address.host, std::to_string(address.port));
  const auto v4 = std::ranges::find_if(
      found, [](const auto& entry) { return entry.endpoint().address().is_v4(); });
  return (v4 != found.end() ? v4 : found.begin())->endpoint();
}

std::optional<TlsServer> tls_for(const HttpOptions& options) {
  if (options.tls_certificate.empty() && options.tls_key.empty()) return std::nullopt;
  if (options.tls_certificate.empty() || options.tls_key.empty())
    fail(ErrorKind::invalid, "--tls-cert and --tls-key go together");
  return TlsServer(options.tls_certificate, options.tls_key);
}

// Descriptors must be left for starting the ranks again.
std::size_t affordable_connections(std::size_t wanted) {
  constexpr std::size_t kept = 256 + spare_connections;
  const std::size_t limit = allow_descriptors(2 * wanted + 1024);
  const std::size_t affordable = std::max(limit - std::min(limit, kept), limit / 8);
  if (affordable < wanted)
    spdlog::info("taking {} connections at most, as only {} files may be open (ulimit -n)",
                 affordable, limit);
  return std::min(wanted, affordable);
}

tcp::acceptor listen_on(asio::io_context& io, const Address& address) {
  try {
    return {io, resolve(io, address)};
  } catch (const boost::system::system_error& error) {
    fail(ErrorKind::invalid,
         "cannot listen on {}: {}; choose another address with --listen (port 0 picks a free port)",
         address.url(), error.code().message());
  }
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const HttpOptions& options, Pool& pool, HttpHandler handler)
      : context_{.options = options,
                 .pool = pool,
                 .handler = std::move(handler),
                 .tls = tls_for(options)},
        acceptor_(listen_on(io_, options.address)),
        address_{options.address.host, acceptor_.local_endpoint().port(),
                 context_.tls.has_value()} {
    context_.options.max_connections = affordable_connections(options.max_connections);
    asio::co_spawn(io_, accept(), asio::detached);
    asio::co_spawn(io_, sweep(), asio::detached);
    thread_ = std::jthread([this] { io_.run(); });
  }

  ~Listener() { io_.stop(); }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] bool has_unwritten_replies() const { return context_.unwritten_replies > 0; }

  void post(std::move_only_function<void()> task) { asio::post(io_, std::move(task)); }

  void stop_listening() {
    std::packaged_task<void()> close([this] { acceptor_.close(); });
    const std::future<void> closed = close.get_future();
    post(std::move(close));
    closed.wait();
  }

 private:
  asio::awaitable<void> sweep() {
    for (asio::steady_timer timer(io_);;) {
      timer.expires_after(50ms);
      co_await timer.async_wait(asio::use_awaitable);
      ClientSocket::sweep(context_.clients);
    }
  }

  asio::awaitable<void> accept() {
    while (acceptor_.is_open()) {
      tcp::socket socket(io_);
      const auto [error] =
          co_await acceptor_.async_accept(socket, asio::as_tuple(asio::use_awaitable));
      if (error) {
        asio::steady_timer pause(io_, 20ms);  // Out of descriptors: some will be closed.
        co_await pause.async_wait(asio::as_tuple(asio::use_awaitable));
      } else {
        asio::co_spawn(io_, serve_connection(std::move(socket), &context_), asio::detached);
      }
    }
  }

  ConnectionContext context_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_;
  Address address_;
  std::jthread thread_;
};

HttpServer::HttpServer(const HttpOptions& options, Pool& pool, HttpHandler handler)
    : listener_(std::make_unique<Listener>(options, pool, std::move(handler))) {}

HttpServer::~HttpServer() = default;

Address HttpServer::address() const { return listener_->address(); }

void HttpServer::post(std::move_only_function<void()> task) { listener_->post(std::move(task)); }

void HttpServer::stop_listening() { listener_->stop_listening(); }

void HttpServer::flush(std::chrono::seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (listener_->has_unwritten_replies() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(2ms);
  }
}

bool is_loopback(const Address& address) {
  asio::io_context io;
  try {
    return resolve(io, address).address().is_loopback();
  } catch (const boost::system::system_error&) {
    return true;  // Nobody can reach it, and listening says why.
  }
}

Error queue_refusal(const Pool& pool, std::uint64_t request_bytes) {
  const std::size_t limit = pool.options().limit_bytes;
  if (request_bytes <= limit && pool.stats().in_use_bytes > 0) {
    return {ErrorKind::overloaded,
            fmt::format("the queue's {} are taken by other requests; try again later",
                        format_bytes(limit))};
  }
  return {ErrorKind::does_not_fit,
          fmt::format("a request of {} is too large to decode within the queue's limit of {}; send "
                      "less, or raise --max-queued-bytes and rank 0's --memory",
                      format_bytes(request_bytes), format_bytes(limit))};
}

}  // namespace stagepipe

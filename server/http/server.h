#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

#include "server/http/address.h"
#include "server/http/message.h"
#include "tensor/pool.h"

namespace stagepipe {

// These run on the server's one thread, so they must not block.
struct HttpHandler {
  // Sees a request before its body is read, and may answer it at once.
  std::function<std::optional<HttpReply>(const HttpRequest&)> screen;
  std::function<void(HttpRequest, Respond)> handle;
  std::function<bool(const HttpRequest&)> is_vital;  // Then it is taken past `max_connections`.
};

struct HttpOptions {
  Address address;
  std::filesystem::path tls_certificate;  // With both, the server speaks only TLS.
  std::filesystem::path tls_key;
  std::size_t max_connections = 8192;    // Past it, a new one gets 503.
  std::uint64_t max_body_bytes = 4_GiB;  // Past it, 413.
  double client_timeout_seconds = 30;  // For a header, and for each 64 KiB of a body. Then closed.
};

// HTTP/1.1 with keep-alive, on a thread of its own.
class HttpServer {
 public:
  // Listens at once; throws `invalid` if it cannot. Bodies are read into `pool`, and refused past
  // its limit. Every Respond must have been called or dropped before the server is destroyed.
  HttpServer(const HttpOptions& options, Pool& pool, HttpHandler handler);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  // With the real port, if 0 was asked for.
  [[nodiscard]] Address address() const;

  // Runs it on the server's thread.
  void post(std::move_only_function<void()> task);

  // Frees the port. Open connections go on.
  void stop_listening();

  // Blocks until each request that reached the handler has its reply written, or until `timeout`.
  void flush(std::chrono::seconds timeout);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

// Whether only this machine can reach a server at `address`.
[[nodiscard]] bool is_loopback(const Address& address);

// The error for a request that `pool` had no room for: `overloaded` if waiting may help, and
// `does_not_fit` if not. Call it once the request's own buffers have been dropped.
[[nodiscard]] Error queue_refusal(const Pool& pool, std::uint64_t request_bytes);

}  // namespace stagepipe

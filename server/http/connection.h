#pragma once

#include <atomic>

#include "server/http/client_socket.h"
#include "server/http/server.h"

namespace stagepipe {

// Past the limit, this many more may each probe the server's health, or stop it, or else get 503.
inline constexpr std::size_t spare_connections = 64;

// What a server's connections share.
struct ConnectionContext {
  HttpOptions options;
  Pool& pool;
  HttpHandler handler;
  std::optional<TlsServer> tls;
  ClientSocket::All clients;
  std::atomic<std::size_t> unwritten_replies = 0;
};

// Answers the client's requests, one after another, until it leaves or is too slow.
boost::asio::awaitable<void> serve_connection(boost::asio::ip::tcp::socket socket,
                                              ConnectionContext* context);

}  // namespace stagepipe

#pragma once

#include <atomic>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>

#include "coordinator/http/server.h"

namespace stagepipe {

// What a server's connections share.
struct ConnectionContext {
  Pool& pool;
  HttpHandler handler;
  std::size_t open_connections = 0;
  std::atomic<std::size_t> unwritten_replies = 0;
};

// Answers the client's requests, one after another, until it leaves or is too slow.
boost::asio::awaitable<void> serve_connection(boost::asio::ip::tcp::socket socket,
                                              ConnectionContext* context);

}  // namespace stagepipe

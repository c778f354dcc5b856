#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <stop_token>

#include "server/http/tls.h"

namespace stagepipe {

// A client's connection, with or without TLS, for the server's thread. It has no timer of its own,
// which would cost each request: `sweep` looks after all at once.
class ClientSocket {
 public:
  using All = std::list<ClientSocket*>;

  ClientSocket(boost::asio::ip::tcp::socket socket, const std::optional<TlsServer>& tls, All& all);
  ~ClientSocket() { all_.erase(place_); }
  ClientSocket(const ClientSocket&) = delete;
  ClientSocket& operator=(const ClientSocket&) = delete;

  // These throw Boost's system errors: also at the end of the stream, and at the deadline.
  boost::asio::awaitable<void> handshake();
  boost::asio::awaitable<std::size_t> read_some(boost::asio::mutable_buffer room);
  boost::asio::awaitable<void> write(std::vector<boost::asio::const_buffer> bytes,
                                     std::chrono::duration<double> timeout);
  void end_output();

  void expire_after(std::chrono::duration<double> timeout);

  // Until the next deadline is set, there is none, and `left` tells if the client goes away.
  void watch() { deadline_.reset(); }
  // The same, while the next thing to be written is a reply's status line.
  void watch_before_reply() {
    watch();
    may_prod_ = true;
  }
  [[nodiscard]] std::stop_token left() const { return left_.get_token(); }
  void mark_left() { left_.request_stop(); }

  // Closes those past their deadline, and notices those that have left.
  static void sweep(const All& all);

  // One past the limit on connections. The oldest that is not being answered makes way for a new
  // one.
  void mark_spare() { is_spare_ = true; }
  [[nodiscard]] bool is_spare() const { return is_spare_; }
  static void drop_a_spare(const All& all);

 private:
  void prod();
  [[nodiscard]] bool can_write();

  boost::asio::ip::tcp::socket socket_;
  std::unique_ptr<TlsStream> tls_;
  All& all_;
  All::iterator place_;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  std::stop_source left_;
  bool is_spare_ = false;
  bool may_prod_ = false;
  std::size_t sent_early_ = 0;
};

}  // namespace stagepipe

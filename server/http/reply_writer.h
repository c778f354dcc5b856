#pragma once

#include "server/http/client_socket.h"
#include "server/http/message.h"

namespace stagepipe {

// Writes one connection's replies, piece by piece as its client takes them.
class ReplyWriter {
 public:
  // What a request said of the reply to it.
  struct Terms {
    bool keep_alive = false;
    bool takes_chunks = false;
    bool wants_body = true;
  };

  ReplyWriter(ClientSocket& client, std::chrono::duration<double> client_timeout);

  void begin(Terms terms) { terms_ = terms; }
  void close_after_reply() { terms_.keep_alive = false; }
  // False also after a reply whose end only a close could mark.
  [[nodiscard]] bool keeps_alive() const { return terms_.keep_alive; }

  // Both throw once the client has left, or is too slow.
  boost::asio::awaitable<void> write_continue();
  boost::asio::awaitable<void> write(HttpReply reply);

 private:
  [[nodiscard]] std::string format_header(const HttpReply& reply, bool chunked) const;
  boost::asio::awaitable<void> send(std::vector<Buffer> pieces);

  ClientSocket& client_;
  std::chrono::duration<double> timeout_;
  Terms terms_;
};

}  // namespace stagepipe

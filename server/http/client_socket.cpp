#include "server/http/client_socket.h"

#include <algorithm>

#include <boost/asio/use_awaitable.hpp>
#include <poll.h>

#include "base/byte_size.h"

namespace stagepipe {

namespace asio = boost::asio;

ClientSocket::ClientSocket(asio::ip::tcp::socket socket, const std::optional<TlsServer>& tls,
                           All& all)
    : socket_(std::move(socket)),
      tls_(tls ? tls->wrap(socket_) : nullptr),
      all_(all),
      place_(all.insert(all.end(), this)) {}

asio::awaitable<void> ClientSocket::handshake() {
  socket_.set_option(asio::ip::tcp::no_delay(true));
  if (tls_) co_await tls_->handshake();
}

asio::awaitable<std::size_t> ClientSocket::read_some(asio::mutable_buffer room) {
  return tls_ ? tls_->read_some(room) : socket_.async_read_some(room, asio::use_awaitable);
}

// `timeout` is for each 256 KiB.
asio::awaitable<void> ClientSocket::write(std::vector<asio::const_buffer> bytes,
                                          std::chrono::duration<double> timeout) {
  may_prod_ = false;
  bytes.front() += std::exchange(sent_early_, 0);
  std::erase_if(bytes, [](const asio::const_buffer& piece) { return piece.size() == 0; });
  expire_after(timeout);
  std::size_t since_renewal = 0;
  for (std::span<asio::const_buffer> rest = bytes; !rest.empty();) {
    const std::span<const asio::const_buffer> view = rest;
    std::size_t written = 0;
    if (tls_) {
      written = co_await tls_->write_some(view);
    } else {
      written = co_await socket_.async_write_some(view, asio::use_awaitable);
    }
    since_renewal += written;
    if (since_renewal >= 256_KiB) {
      since_renewal = 0;
      expire_after(timeout);
    }
    for (; !rest.empty() && written >= rest.front().size(); rest = rest.subspan(1))
      written -= rest.front().size();
    if (!rest.empty()) rest.front() += written;
  }
}

void ClientSocket::end_output() { socket_.shutdown(asio::socket_base::shutdown_send); }

void ClientSocket::expire_after(std::chrono::duration<double> timeout) {
  deadline_ = std::chrono::steady_clock::now() +
              std::chrono::duration_cast<std::chrono::nanoseconds>(timeout);
}

void ClientSocket::sweep(const All& all) {
  const auto now = std::chrono::steady_clock::now();
  std::vector<ClientSocket*> watched;
  std::vector<pollfd> polls;
  for (ClientSocket* client : all) {
    if (!client->deadline_) {
      watched.push_back(client);
      polls.push_back({.fd = client->socket_.native_handle(), .events = POLLRDHUP});
    } else if (*client->deadline_ < now) {
      boost::system::error_code ignored;
      std::ignore = client->socket_.close(ignored);
    }
  }
  if (polls.empty() || poll(polls.data(), polls.size(), 0) <= 0) return;
  for (std::size_t i = 0; i < polls.size(); ++i) {
    const auto events = static_cast<unsigned>(polls[i].revents);
    if ((events & (POLLHUP | POLLERR)) != 0) {
      watched[i]->mark_left();
    } else if (events != 0) {
      watched[i]->prod();
    }
  }
}

// A client that has only stopped sending looks the same as one that has gone. So it gets the first
// letter of its reply early, which the second answers with a reset.
void ClientSocket::prod() {
  if (!std::exchange(may_prod_, false) || !can_write()) return;
  boost::system::error_code ignored;
  const asio::const_buffer letter("H", 1);
  sent_early_ = tls_ ? tls_->write_now(letter) : socket_.write_some(letter, ignored);
}

bool ClientSocket::can_write() {
  pollfd room{.fd = socket_.native_handle(), .events = POLLOUT};
  return poll(&room, 1, 0) == 1 && room.revents == POLLOUT;
}

void ClientSocket::drop_a_spare(const All& all) {
  const auto oldest = std::ranges::find_if(all, [](const ClientSocket* client) {
    return client->is_spare_ && client->deadline_ && client->socket_.is_open();
  });
  boost::system::error_code ignored;
  if (oldest != all.end()) std::ignore = (*oldest)->socket_.close(ignored);
}

}  // namespace stagepipe

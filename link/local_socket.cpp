#include "link/local_socket.h"

#include <random>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

namespace stagepipe {
namespace {

Descriptor new_socket() { return Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

// Calls `bind` or `connect` with the abstract address for `name`.
bool apply(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket,
           const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

bool is_same_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

LocalListener::LocalListener() : socket_(new_socket()) {
  std::random_device random;
  name_ = fmt::format("stagepipe-{:08x}{:08x}", random(), random());
  if (!socket_ || !apply(bind, socket_, name_) || listen(socket_.get(), 8) != 0) {
    fail(ErrorKind::failed, "cannot listen for rank 0: {}", errno_text());
  }
}

Descriptor LocalListener::accept(std::chrono::milliseconds timeout) const {
  pollfd waiting{.fd = socket_.get(), .events = POLLIN};
  if (poll(&waiting, 1, static_cast<int>(timeout.count())) <= 0) return {};
  Descriptor peer(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  return peer && is_same_user(peer) ? std::move(peer) : Descriptor();
}

Descriptor connect_local(const std::string& name) {
  Descriptor peer = new_socket();
  return peer && apply(connect, peer, name) && is_same_user(peer) ? std::move(peer) : Descriptor();
}

}  // namespace stagepipe

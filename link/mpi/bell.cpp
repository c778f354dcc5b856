#include "link/mpi/bell.h"

#include <array>
#include <random>

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

namespace stagepipe {
namespace {

Bell::Name random_name() {
  std::random_device random;
  return Bell::Name{std::uniform_int_distribution<std::uint64_t>()(random)};
}

// In Linux's abstract namespace, which leaves no file behind.
sockaddr_un address_of(Bell::Name name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(&address.sun_path[1], "stagepipe-bell-{:x}", std::to_underlying(name));
  return address;
}

}  // namespace

Bell::Bell()
    : name_(random_name()),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  const sockaddr_un address = address_of(name_);
  if (!socket_ || !event_ ||
      bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail(ErrorKind::failed, "cannot make a local socket: {}", errno_text());
}

void Bell::wake() {
  if (!is_woken_.exchange(true)) eventfd_write(event_.get(), 1);
}

bool Bell::wake(Name other) const {
  const sockaddr_un address = address_of(other);
  return sendto(socket_.get(), nullptr, 0, 0, reinterpret_cast<const sockaddr*>(&address),
                sizeof address) == 0 ||
         errno == EAGAIN;  // It has many wake-ups unheard already.
}

void Bell::wait_for(std::chrono::nanoseconds timeout) {
  std::array<pollfd, 2> sources{
      {{.fd = event_.get(), .events = POLLIN}, {.fd = socket_.get(), .events = POLLIN}}};
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec limit{seconds.count(), (timeout - seconds).count()};
  ppoll(sources.data(), sources.size(), &limit, nullptr);
  if (sources[0].revents != 0) {
    eventfd_t count = 0;
    eventfd_read(event_.get(), &count);
    is_woken_.exchange(false);
  }
  if (sources[1].revents != 0) {
    std::array<mmsghdr, 16> calls{};
    recvmmsg(socket_.get(), calls.data(), calls.size(), 0, nullptr);
  }
}

}  // namespace stagepipe

// Preloaded into mpirun for a job on one host. Open MPI's launcher listens on every address for
// daemons that such a job does not have, and has no setting that stops it. This makes "every
// address" mean loopback.

#include <cstring>

#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

// reserved.
extern "C" int bind(int fd, const sockaddr* addr, socklen_t len) noexcept {
  sockaddr_in four{};
  sockaddr_in6 six{};
  const void* chosen = addr;
  if (len >= sizeof four && addr->sa_family == AF_INET) {
    std::memcpy(&four, addr, sizeof four);
    if (four.sin_addr.s_addr == htonl(INADDR_ANY)) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    chosen = &four;
    len = sizeof four;
  } else if (len >= sizeof six && addr->sa_family == AF_INET6) {
    std::memcpy(&six, addr, sizeof six);
    if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr)) {
      // IPv4's loopback in IPv6's form: a host may have IPv6 sockets and no ::1.
      six.sin6_addr.s6_addr32[2] = htonl(0xFFFF);
      six.sin6_addr.s6_addr32[3] = htonl(INADDR_LOOPBACK);
    }
    chosen = &six;
    len = sizeof six;
  }
  return static_cast<int>(syscall(SYS_bind, fd, chosen, len));
}

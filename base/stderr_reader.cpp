#include "base/stderr_reader.h"

#include <chrono>

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace stagepipe {

void await_stderr_reader() {
  struct stat file{};
  if (fstat(STDERR_FILENO, &file) != 0 || !S_ISFIFO(file.st_mode)) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  pollfd reader_gone{.fd = STDERR_FILENO};
  int unread = 0;
  while (ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0) {
    if (poll(&reader_gone, 1, 1) > 0 || std::chrono::steady_clock::now() > deadline) return;
  }
}

}  // namespace stagepipe

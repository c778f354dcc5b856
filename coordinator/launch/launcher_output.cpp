#include "coordinator/launch/launcher_output.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include <fcntl.h>
#include <poll.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {

LauncherOutput::LauncherOutput() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail(ErrorKind::failed, "cannot make a pipe: {}", errno_text());
  out_ = Descriptor(ends[0]);
  in_ = Descriptor(ends[1]);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::array<char, 4096> piece{};
    const std::stop_callback wake(stop, [this] { in_ = {}; });
    for (pollfd waiting{.fd = out_.get(), .events = POLLIN};;) {
      // An ssh that has outlived the launcher may hold the pipe open.
      if (poll(&waiting, 1, 500) <= 0) {
        if (stop.stop_requested()) return;
        continue;
      }
      const ssize_t got = read(out_.get(), piece.data(), piece.size());
      if (got <= 0) return;
      std::fwrite(piece.data(), 1, got, stderr);
      tail_.append(piece.data(), got);
      tail_.erase(0, tail_.size() - std::min(tail_.size(), 4 * piece.size()));
    }
  });
}

std::optional<std::string> LauncherOutput::find_cause() {
  thread_ = {};
  std::ranges::replace(tail_, '\n', ' ');
  const auto after = [&](std::string_view words, char end = ' ') {
    const std::size_t start = tail_.rfind(words);
    if (start == std::string::npos) return std::string();
    const std::string_view rest = trim(std::string_view(tail_).substr(start + words.size()));
    return printable(rest.substr(0, rest.find(end)));
  };
  // Open MPI's words for a signal, for an exit, and for a host.
  if (const std::string signal = after(" exited on signal ", '.'); !signal.empty()) {
    return fmt::format("rank {} on {} was ended by signal {}{}", after("process rank "),
                       after(" on node "), signal,
                       signal.starts_with("9 ") ? ", as the system does when memory runs out" : "");
  }
  if (const std::string status = after("Exit code:"); !status.empty()) {
    const std::string name = after("Process name:", ']');
    return fmt::format("rank {} exited with status {}; its own message is above",
                       name.substr(name.rfind(',') + 1), status);
  }
  if (tail_.contains("lost communication with a remote daemon"))
    return fmt::format("host {} was lost", after(" on node "));
  return std::nullopt;
}

}  // namespace stagepipe

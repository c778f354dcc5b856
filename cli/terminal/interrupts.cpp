#include "cli/terminal/interrupts.h"

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>

#include <spdlog/spdlog.h>

namespace stagepipe {

Interrupts::Interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction on_hang_up{};
  sigaction(SIGHUP, nullptr, &on_hang_up);
  if (on_hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // As it is under nohup.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  thread_ = std::jthread([this, signals](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [self = pthread_self()] { pthread_kill(self, SIGINT); });
    // Wrappers such as `timeout` pass one Ctrl-C on twice.
    constexpr auto echo_time = std::chrono::milliseconds(200);
    std::chrono::steady_clock::time_point first;
    for (int signal = 0; sigwait(&signals, &signal) == 0 && !stop.stop_requested();) {
      if (signal == SIGINT && stop_diverted()) continue;
      if (!drain_.stop_requested()) {
        spdlog::info("stopping; interrupt again to drop any requests in flight");
        first = std::chrono::steady_clock::now();
        drain_.request_stop();
      } else if (std::chrono::steady_clock::now() - first > echo_time) {
        give_up_.request_stop();
        // Nothing can stop a kernel in the middle, or planning. Ranks end when this process does.
        const timespec patience{.tv_sec = 10};
        while (sigtimedwait(&signals, nullptr, &patience) > 0 && !stop.stop_requested()) {
        }
        if (!stop.stop_requested()) std::_Exit(1);
        return;
      }
    }
  });
}

void Interrupts::divert_to(std::stop_source source) {
  const std::scoped_lock lock(mutex_);
  diverted_ = std::move(source);
}

bool Interrupts::stop_diverted() {
  const std::scoped_lock lock(mutex_);
  return diverted_.request_stop();
}

void Interrupts::wait_for_drain() const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, drain(), [] { return false; });
}

}  // namespace stagepipe

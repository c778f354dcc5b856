#pragma once

#include <mutex>
#include <stop_token>
#include <thread>

namespace stagepipe {

// Turns Ctrl-C, SIGTERM and SIGHUP into requests: the first to drain, the second to give up.
// Make it before any other thread exists, since it blocks those signals in the threads to come.
class Interrupts {
 public:
  Interrupts();

  [[nodiscard]] std::stop_token drain() const { return drain_.get_token(); }
  [[nodiscard]] std::stop_token give_up() const { return give_up_.get_token(); }

  // Thread-safe.
  void request_drain() { drain_.request_stop(); }
  void wait_for_drain() const;

  // The next Ctrl-C stops only this, unless it is stopped already.
  void divert_to(std::stop_source source);

 private:
  [[nodiscard]] bool stop_diverted();

  std::mutex mutex_;
  std::stop_source diverted_{std::nostopstate};
  std::stop_source drain_;
  std::stop_source give_up_;
  std::jthread thread_;
};

}  // namespace stagepipe

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/descriptor.h"

namespace stagepipe {

// Wakes a rank's polling thread when there is work for it: from another of its threads, or from
// another rank on its host. A wake-up carries no data, so a stranger's costs only a poll.
class Bell {
 public:
  enum class Name : std::uint64_t {};

  Bell();

  [[nodiscard]] Name name() const { return name_; }
  void wake();
  // False if that bell is not on this host. Never blocks.
  [[nodiscard]] bool wake(Name other) const;
  // Returns at once if it was woken since the last wait.
  void wait_for(std::chrono::nanoseconds timeout);

 private:
  Name name_;
  Descriptor socket_;
  Descriptor event_;
  std::atomic<bool> is_woken_ = false;
};

}  // namespace stagepipe

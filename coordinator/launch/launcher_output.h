#pragma once

#include <optional>
#include <string>
#include <thread>

#include "base/descriptor.h"

namespace stagepipe {

// Passes a launcher's output on to our stderr, and keeps its end: only the launcher knows which
// rank died first, and of what.
class LauncherOutput {
 public:
  LauncherOutput();

  // For the launcher to write to.
  [[nodiscard]] int descriptor() const { return in_.get(); }

  // Call it once the launcher has ended. Such as "rank 1 on b was ended by signal 9 (Killed)".
  [[nodiscard]] std::optional<std::string> find_cause();

 private:
  Descriptor in_;
  Descriptor out_;
  std::string tail_;
  std::jthread thread_;
};

}  // namespace stagepipe

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace stagepipe {

// A process in a group of its own, so that a terminal's Ctrl-C does not reach it. It gets SIGTERM
// if the thread that started it ends.
class ChildProcess {
 public:
  // `command` starts with an absolute path. `environment` adds NAME=VALUE entries, unless this
  // process's own environment sets the name; LD_PRELOAD is added to.
  ChildProcess(const std::vector<std::string>& command, const std::vector<std::string>& environment,
               const Descriptor& input, int output = STDERR_FILENO);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Its exit status as a shell gives it; nothing if it is still running after `timeout`.
  std::optional<int> wait_for(std::chrono::milliseconds timeout);

  // SIGTERM; then, after `patience`, SIGKILL to its whole group.
  void terminate(std::chrono::milliseconds patience = std::chrono::seconds(3));

 private:
  struct Running;
  std::unique_ptr<Running> running_;
};

}  // namespace stagepipe

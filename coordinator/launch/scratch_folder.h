#pragma once

#include <filesystem>
#include <optional>

#include "base/descriptor.h"
#include "coordinator/launch/child_process.h"

namespace stagepipe {

// A private folder, as for the files that MPI leaves behind when killed. A process of its own
// removes it once every copy of `lifeline` is closed, so it also goes if this process is killed.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent = {});  // By default, in memory.
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // Nothing can be read from it. Give it to the child that uses the folder, as its input.
  [[nodiscard]] const Descriptor& lifeline() const { return lifeline_; }

 private:
  std::filesystem::path path_;
  Descriptor lifeline_;
  std::optional<ChildProcess> sweeper_;
};

}  // namespace stagepipe

#pragma once

#include <filesystem>
#include <optional>

#include "coordinator/launch/child_process.h"
#include "coordinator/launch/scratch_folder.h"
#include "coordinator/pipeline/job.h"

namespace stagepipe {

// Ranks that this process starts by running `mpirun -n N stagepipe rank SOCKET`.
// Rank 0 connects to SOCKET twice: for control, then for frames.
class LaunchedJob final : public Job {
 public:
  struct Options {
    std::uint32_t rank_count = 1;
    std::filesystem::path hostfile;  // If empty, all ranks run on this host.
  };

  explicit LaunchedJob(Options options) : options_(std::move(options)) {}
  ~LaunchedJob() override { end(Ending::forced); }

  [[nodiscard]] Uplink connect(const std::stop_token& stop) override;
  [[nodiscard]] bool shares_process() const override { return false; }
  void end(Ending ending) override;

 private:
  Options options_;
  std::optional<ScratchFolder> scratch_;
  std::optional<ChildProcess> mpirun_;
  bool connected_ = false;
};

}  // namespace stagepipe

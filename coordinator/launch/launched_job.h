#pragma once

#include <optional>

#include "coordinator/launch/child_process.h"
#include "coordinator/launch/job.h"
#include "coordinator/launch/launcher_output.h"
#include "coordinator/launch/scratch_folder.h"
#include "partitioner/resources.h"

namespace stagepipe {

[[nodiscard]] std::uint32_t count_ranks(const std::vector<HostSlots>& hosts);

// Ranks that this process starts by running `mpirun -n N stagepipe rank SOCKET`.
// Rank 0 connects to SOCKET twice: for control, then for frames.
class LaunchedJob final : public Job {
 public:
  struct Options {
    std::string program;  // The path of `stagepipe`.
    std::uint32_t rank_count = 1;
    std::vector<HostSlots> hosts;      // This one first. If empty, all ranks run here.
    std::filesystem::path mpi_prefix;  // Where the MPI in this process is installed.
    bool is_open_mpi = true;           // If not, mpirun takes MPICH's arguments.
    std::vector<std::string> rank_arguments;
  };

  // Ranks fill the hosts' slots in order, and any more go round the hosts.
  explicit LaunchedJob(Options options);
  ~LaunchedJob() override { end(Ending::forced); }

  [[nodiscard]] Uplink connect(const std::stop_token& stop) override;
  [[nodiscard]] bool shares_process() const override { return false; }
  [[nodiscard]] std::optional<std::string> explain_loss() override;
  void end(Ending ending) override;
  [[nodiscard]] Hosts other_hosts() const override;
  [[nodiscard]] std::vector<std::string> places() const override;
  std::vector<std::uint32_t> leave_out(const Hosts& hosts) override;

 private:
  [[noreturn]] void fail_to_start(int status) const;
  [[nodiscard]] std::vector<std::string> command(const std::filesystem::path& scratch,
                                                 const std::string& socket) const;

  Options options_;
  std::vector<HostSlots> placed_;  // The ranks that each host gets.
  std::vector<HostSlots> in_use_;
  std::optional<std::chrono::seconds> restart_timeout_;
  std::optional<ScratchFolder> scratch_;
  std::optional<LauncherOutput> output_;
  std::optional<ChildProcess> mpirun_;
  bool connected_ = false;
};

}  // namespace stagepipe

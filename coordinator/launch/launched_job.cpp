#include "coordinator/launch/launched_job.h"

#include <cstdlib>

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/link/local_socket.h"
#include "runtime/link/socket_link.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::chrono::seconds start_timeout = 120s;

// The one that belongs to the MPI that we were built with comes first.
std::string find_mpirun() {
  std::vector<fs::path> candidates{STAGEPIPE_MPIEXEC};
  const char* path = std::getenv("PATH");
  for (const std::string_view folder : split(path != nullptr ? path : "", ':')) {
    candidates.push_back(fs::path(folder) / "mpirun");
  }
  for (const fs::path& candidate : candidates) {
    if (access(candidate.c_str(), X_OK) == 0) return fs::absolute(candidate).string();
  }
  fail(ErrorKind::failed, "cannot find mpirun; put Open MPI's bin folder on PATH");
}

// Given as variables, so that a user's own setting of any of them wins.
std::vector<std::string> mpi_settings(const fs::path& scratch, bool one_host) {
  std::vector<std::string> settings{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                    // Ranks sleep between polls; yielding as well only delays them.
                                    "OMPI_MCA_mpi_yield_when_idle=0"};
  if (!one_host) return settings;  // There MPI must be free to choose InfiniBand.
  settings.append_range(std::vector<std::string>{
      "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm", "PRTE_MCA_plm_ssh_agent=false",
      "OMPI_MCA_btl_sm_backing_directory=" + scratch.string(),
      "PRTE_MCA_prte_tmpdir_base=" + scratch.string()});
  return settings;
}

}  // namespace

Uplink LaunchedJob::connect(const std::stop_token& stop) {
  const LocalListener listener;
  const ScratchFolder& scratch = scratch_.emplace();
  std::vector<std::string> command{
      find_mpirun(),     "-n",        std::to_string(options_.rank_count),
      "--oversubscribe", "--bind-to", "none",
      "--stdin",         "none"};
  if (!options_.hostfile.empty()) {
    command.insert(command.end(), {"--hostfile", fs::absolute(options_.hostfile).string()});
  }
  command.insert(command.end(),
                 {fs::read_symlink("/proc/self/exe").string(), "rank", listener.name()});
  spdlog::info("starting {}", count_of(options_.rank_count, "rank"));
  ChildProcess& mpirun = mpirun_.emplace(
      command, mpi_settings(scratch.path(), options_.hostfile.empty()), scratch.lifeline());

  const auto deadline = std::chrono::steady_clock::now() + start_timeout;
  const auto accept = [&] {
    while (true) {
      if (Descriptor socket = listener.accept(50ms)) return make_socket_link(std::move(socket));
      if (stop.stop_requested()) fail(ErrorKind::failed, "interrupted");
      if (const std::optional<int> status = mpirun.wait_for(0ms)) {
        fail(ErrorKind::failed, "mpirun could not start the ranks (status {}); its reason is above",
             *status);
      }
      if (std::chrono::steady_clock::now() > deadline) {
        fail(ErrorKind::failed,
             "the ranks did not start within {} s; check that ssh reaches each host",
             start_timeout.count());
      }
    }
  };
  Uplink uplink{.control = accept(), .frames = accept()};
  connected_ = true;
  return uplink;
}

void LaunchedJob::end(Ending ending) {
  if (mpirun_ && connected_ && ending == Ending::orderly) mpirun_->wait_for(5s);
  mpirun_.reset();
  scratch_.reset();
}

}  // namespace stagepipe

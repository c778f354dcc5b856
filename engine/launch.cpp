#include "engine/launch.h"

#include <csignal>

#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backend/library.h"
#include "backend/vulkan/adapters.h"
#include "base/printable.h"
#include "base/words.h"
#include "engine/options/logging.h"
#include "coordinator/launch/launched_job.h"
#include "engine/hosted_job.h"
#include "store/hostfile.h"
#include "worker/rank.h"

namespace stagepipe {
namespace {

// srun gives its tasks a way to find each other only if it is asked to.
void refuse_separate_copies() {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (tasks == nullptr || parse_number<std::uint32_t>(tasks) <= 1U ||
      std::getenv("SLURM_PTY_PORT") != nullptr)
    return;
  fail(
      ErrorKind::invalid,
      "srun has started {} separate copies; for one job, add --mpi=pmix to srun, or leave srun out "
      "and give --ranks; if copies are what you want, unset SLURM_STEP_NUM_TASKS in each",
      printable(tasks));
}

}  // namespace

std::unique_ptr<MpiWorld> join_mpi_job() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A rank whose neighbour dies aborts, and Open MPI would name that one as the cause.
  setenv("OMPI_MCA_opal_abort_delay", "1", 0);
  prepare_vulkan();
  return std::make_unique<MpiWorld>();
}

LaunchedJob::Options launch_options(std::uint32_t rank_count,
                                    const std::filesystem::path& hostfile) {
  std::vector<std::string> arguments = log_arguments();
  if (const auto& library = chosen_onnxruntime(); !library.empty())
    arguments.insert(arguments.end(), {"--onnxruntime", library.string()});
  return {.rank_count = rank_count,
          .hosts = read_hostfile(hostfile),
          .is_open_mpi = mpi_version().starts_with("Open MPI"),
          .rank_arguments = std::move(arguments)};
}

int with_ranks(const LaunchChoices& choices, const ModelSource& source, PlanChoices& plan,
               const std::function<int(Job&, Interrupts&)>& coordinate) {
  const std::optional<LaunchedAs> launched = mpi_launch();
  if (launched && launched->rank != 0) {
    // Launchers signal every rank; these go on until rank 0 has drained.
    std::signal(SIGINT, SIG_IGN);
    std::signal(SIGTERM, SIG_IGN);
    run_rank(join_mpi_job().get(), {});
    return 0;
  }

  if (!launched) refuse_separate_copies();
  Interrupts interrupts;
  std::optional<std::uint32_t> to_start =
      launched ? std::nullopt : resolve(source, plan, interrupts.drain());
  if (!launched && choices.rank_count) to_start = choices.rank_count;
  if (!launched && !to_start && !choices.hostfile.empty())
    fail(ErrorKind::invalid, "--hostfile needs --ranks");
  if (to_start) {
    check_choices(plan.resources, *to_start);
    LaunchedJob job(launch_options(*to_start, choices.hostfile));
    return coordinate(job, interrupts);
  }

  if (!launched) prepare_vulkan();
  std::unique_ptr<MpiWorld> world = launched ? join_mpi_job() : nullptr;
  const std::uint32_t rank_count = world ? world->size() : 1;
  HostedJob job(std::move(world));
  if (choices.rank_count.value_or(rank_count) != rank_count || !choices.hostfile.empty()) {
    fail(ErrorKind::invalid,
         "mpirun has already started {} ranks; leave out either mpirun or --ranks and --hostfile",
         rank_count);
  }
  if (launched) resolve(source, plan, interrupts.drain());
  return coordinate(job, interrupts);
}

void end_stuck_mpirun() {
  const pid_t parent = getppid();
  std::error_code unknown;
  const char* here = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  const bool has_other_hosts =
      here != nullptr &&
      parse_number<std::uint32_t>(here) < mpi_launch().value_or(LaunchedAs()).rank_count;
  if (!has_other_hosts ||
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", parent), unknown).filename() !=
          "prte")
    return;
  const int handle = static_cast<int>(syscall(SYS_pidfd_open, parent, 0));
  if (handle < 0 || fork() != 0) return;
  setsid();
  dup2(handle, 0);
  close_range(1, ~0U, 0);
  pollfd ended{.fd = 0, .events = POLLIN};
  if (poll(&ended, 1, 2000) == 0) syscall(SYS_pidfd_send_signal, 0, SIGKILL, nullptr, 0);
  _exit(0);
}

}  // namespace stagepipe

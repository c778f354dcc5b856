#include "engine/launch.h"

#include <csignal>

#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backend/ort/library.h"
#include "backend/vulkan/adapters.h"
#include "base/build_id.h"
#include "base/host.h"
#include "base/printable.h"
#include "base/words.h"
#include "coordinator/launch/launched_job.h"
#include "engine/hosted_job.h"
#include "engine/options/logging.h"
#include "link/local_socket.h"
#include "link/socket_link.h"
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

// Starts MPI in a process that a launcher started, and ties its life to that launcher's.
std::unique_ptr<MpiWorld> join_mpi_job() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A rank whose neighbour dies aborts, and Open MPI would name that one as the cause.
  setenv("OMPI_MCA_opal_abort_delay", "1", 0);
  prepare_vulkan();
  return std::make_unique<MpiWorld>();
}

}  // namespace

LaunchedJob::Options launch_options(const EngineOptions& options, std::uint32_t rank_count) {
  std::vector<std::string> arguments = log_arguments();
  if (const auto& library = chosen_onnxruntime(); !library.empty())
    arguments.insert(arguments.end(), {"--onnxruntime", library.string()});
  return {.program = options.is_the_program ? std::filesystem::read_symlink("/proc/self/exe")
                                            : installation() / "bin/stagepipe",
          .rank_count = rank_count,
          .hosts = read_hostfile(options.hostfile),
          .mpi_prefix = mpi_prefix(),
          .is_open_mpi = mpi_version().starts_with("Open MPI"),
          .rank_arguments = std::move(arguments)};
}

bool work_as_rank_under_mpirun() {
  if (mpi_launch().value_or(LaunchedAs()).rank == 0) return false;
  // Launchers signal every rank; these go on until rank 0 has drained.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  run_rank(join_mpi_job().get(), {});
  return true;
}

void work_as_launched_rank(const std::string& socket, const std::filesystem::path& scratch) {
  // If its launcher has died already, MPI would start a job of its own, and leave files behind.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == 1) std::_Exit(1);
  // Only the first host has it. Elsewhere, Open MPI's daemon clears up after its ranks.
  if (std::error_code missing; std::filesystem::exists(scratch, missing))
    setenv("OMPI_MCA_btl_sm_backing_directory", scratch.c_str(), 0);
  const std::unique_ptr<MpiWorld> world = join_mpi_job();
  const auto connect = [&] {
    if (Descriptor connected = connect_local(socket)) return make_socket_link(std::move(connected));
    world->abandon();
    fail(ErrorKind::invalid,
         "rank 0 was placed on {} and cannot reach the coordinator; list the host that runs "
         "stagepipe first in the hostfile",
         describe_host().name());
  };
  run_rank(world.get(),
           world->rank() == 0 ? Uplink{.control = connect(), .frames = connect()} : Uplink());
}

std::unique_ptr<Job> make_job(EngineOptions& options, const std::stop_token& stop) {
  if (mpi_launch()) {
    if (!options.is_the_program)
      fail(ErrorKind::invalid,
           "an Engine starts its own ranks; leave out mpirun, and give `ranks`");
    // It comes first, so that the other ranks hear of whatever fails from here on.
    std::unique_ptr<MpiWorld> world = join_mpi_job();
    const std::uint32_t rank_count = world->size();
    auto job = std::make_unique<HostedJob>(std::move(world));
    if (options.rank_count.value_or(rank_count) != rank_count || !options.hostfile.empty()) {
      fail(ErrorKind::invalid,
           "mpirun has already started {} ranks; leave out either mpirun or --ranks and --hostfile",
           rank_count);
    }
    options.resolve(stop);
    return job;
  }

  refuse_separate_copies();
  options.resolve(stop);
  const std::optional<std::uint32_t> to_start =
      options.rank_count ? options.rank_count : options.called_for_ranks;
  if (!to_start && !options.hostfile.empty()) fail(ErrorKind::invalid, "--hostfile needs --ranks");
  if (!to_start && options.is_the_program && options.pipeline.account == nullptr) {
    prepare_vulkan();
    return std::make_unique<HostedJob>(nullptr);
  }
  check_choices(options.plan().resources, to_start.value_or(1));
  return std::make_unique<LaunchedJob>(launch_options(options, to_start.value_or(1)));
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

#include "worker/rank.h"

#include <csignal>

#include <sys/prctl.h>
#include <unistd.h>

#include "base/host.h"
#include "cli/commands/commands.h"
#include "engine/launch.h"
#include "link/local_socket.h"
#include "link/socket_link.h"

namespace stagepipe {

int execute(const RankCommand& command) {
  if (!mpi_launch()) fail(ErrorKind::invalid, "`rank` is started by --ranks; use `run` or `serve`");
  // If its launcher has died already, MPI would start a job of its own, and leave files behind.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == 1) return 1;
  // Only the first host has it. Elsewhere, Open MPI's daemon clears up after its ranks.
  if (std::error_code missing; std::filesystem::exists(command.scratch, missing))
    setenv("OMPI_MCA_btl_sm_backing_directory", command.scratch.c_str(), 0);
  const std::unique_ptr<MpiWorld> world = join_mpi_job();
  const auto connect = [&] {
    if (Descriptor socket = connect_local(command.socket))
      return make_socket_link(std::move(socket));
    world->abandon();
    fail(ErrorKind::invalid,
         "rank 0 was placed on {} and cannot reach the coordinator; list the host that runs "
         "stagepipe first in the hostfile",
         describe_host().name());
  };
  run_rank(world.get(),
           world->rank() == 0 ? Uplink{.control = connect(), .frames = connect()} : Uplink());
  return 0;
}

}  // namespace stagepipe

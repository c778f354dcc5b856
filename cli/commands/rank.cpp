#include "worker/rank.h"

#include "cli/commands/commands.h"
#include "cli/launch.h"
#include "runtime/link/local_socket.h"
#include "runtime/link/socket_link.h"
#include "runtime/system/host.h"

namespace stagepipe {

int execute(const RankCommand& command) {
  if (!mpi_launch()) fail(ErrorKind::invalid, "`rank` is started by --ranks; use `run` or `serve`");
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

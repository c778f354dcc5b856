#include "cli/commands/commands.h"
#include "engine/launch.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

int execute(const RankCommand& command) {
  if (!mpi_launch()) fail(ErrorKind::invalid, "`rank` is started by --ranks; use `run` or `serve`");
  work_as_launched_rank(command.socket, command.scratch);
  return 0;
}

}  // namespace stagepipe

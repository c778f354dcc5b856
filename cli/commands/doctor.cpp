#include "engine/doctor.h"

#include "cli/commands/commands.h"
#include "cli/terminal/interrupts.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

int execute(const DoctorCommand& command) {
  if (mpi_launch())
    fail(ErrorKind::invalid, "doctor starts its own ranks; leave out mpirun, and use --hostfile");
  const Interrupts interrupts;
  const auto print = [](std::string_view verdict, std::string_view subject, std::string_view text) {
    fmt::println("{:4}  {}: {}", verdict, subject, text);
    std::fflush(stdout);
  };
  return examine_hosts(command.engine, print, interrupts.drain()) ? 0 : 1;
}

}  // namespace stagepipe

#include <csignal>
#include <cstdio>
#include <iostream>
#include <sstream>

#include <spdlog/spdlog.h>

#include "base/stderr_reader.h"
#include "cli/arguments.h"
#include "cli/terminal/exit_status.h"
#include "engine/launch.h"
#include "engine/options/logging.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {
namespace {

bool runs_on_every_rank(const Command& command) {
  return std::holds_alternative<RunCommand>(command) ||
         std::holds_alternative<ServeCommand>(command) ||
         std::holds_alternative<ChatCommand>(command) ||
         std::holds_alternative<RankCommand>(command);
}

// Under mpirun, every rank gets the same arguments, and only rank 0 has anything to say about them.
std::optional<Command> find_command(int argc, const char* const* argv) {
  if (mpi_launch().value_or(LaunchedAs()).rank == 0) return parse_arguments(argc, argv, std::cout);
  try {
    std::ostringstream unread;
    std::optional<Command> command = parse_arguments(argc, argv, unread);
    return command && runs_on_every_rank(*command) ? command : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

int run(int argc, const char* const* argv) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  start_logging();
  const std::optional<Command> command = find_command(argc, argv);
  const int status =
      command ? std::visit([](const auto& chosen) { return execute(chosen); }, *command) : 0;
  if (std::fflush(stdout) != 0 && errno != EPIPE)
    fail(ErrorKind::failed, "cannot write to stdout: {}", errno_text());
  return status;
}

}  // namespace
}  // namespace stagepipe

int main(int argc, char** argv) {
  int status = 0;
  bool may_have_lost_host = false;
  try {
    status = stagepipe::run(argc, argv);
  } catch (const std::exception& exception) {
    const stagepipe::Error error = stagepipe::to_error(exception);
    std::fflush(stdout);
    spdlog::set_level(spdlog::level::err);
    spdlog::error("{}", error.what());
    status = stagepipe::exit_status(error.kind());
    may_have_lost_host = error.kind() == stagepipe::ErrorKind::unavailable;
  }
  if (status != 0 && stagepipe::mpi_launch()) stagepipe::await_stderr_reader();
  if (may_have_lost_host) stagepipe::end_stuck_mpirun();
  return status;
}

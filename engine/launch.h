#pragma once

#include <functional>
#include <memory>

#include "cli/commands/commands.h"
#include "cli/interrupts.h"
#include "coordinator/launch/launched_job.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

// Starts MPI in a process that a launcher started, and ties its life to that launcher's.
[[nodiscard]] std::unique_ptr<MpiWorld> join_mpi_job();

[[nodiscard]] LaunchedJob::Options launch_options(std::uint32_t rank_count,
                                                  const std::filesystem::path& hostfile);

// The two ways to start, behind one call. `coordinate` runs in exactly one process and gives the
// exit status; under plain mpirun, the other processes are ranks until it is done, and give 0.
// `plan` has been completed from `source` by then.
int with_ranks(const LaunchChoices& choices, const ModelSource& source, PlanChoices& plan,
               const std::function<int(Job&, Interrupts&)>& coordinate);

// Open MPI's mpirun waits for ever for a host that is gone, even after its ranks have failed. If it
// is our parent, this leaves a process behind that kills it unless it ends within two seconds.
void end_stuck_mpirun();

}  // namespace stagepipe

#pragma once

#include <memory>

#include "coordinator/launch/launched_job.h"
#include "engine/options/engine_options.h"

namespace stagepipe {

// Under plain mpirun, all processes but the first are only ranks. In those, this works as one until
// the job ends, and returns true.
[[nodiscard]] bool work_as_rank_under_mpirun();

// The same for a process that a LaunchedJob has started.
void work_as_launched_rank(const std::string& socket, const std::filesystem::path& scratch);

// The ways to start, behind one call. It resolves `options`.
[[nodiscard]] std::unique_ptr<Job> make_job(EngineOptions& options, const std::stop_token& stop);

[[nodiscard]] LaunchedJob::Options launch_options(const EngineOptions& options,
                                                  std::uint32_t rank_count);

// Open MPI's mpirun waits for ever for a host that is gone, even after its ranks have failed. If it
// is our parent, this leaves a process behind that kills it unless it ends within two seconds.
void end_stuck_mpirun();

}  // namespace stagepipe

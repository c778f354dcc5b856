#pragma once

#include "link/link.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

// Is one rank until the coordinator closes its control link: says hello, loads the stage that it is
// given, runs frames through it, and reports when asked.
//
// `world` is null for a job of one rank without MPI. Only rank 0 has an `uplink`; it also passes
// control messages and results between the coordinator and the others.
// Throws `unavailable`, having abandoned `world`, if rank 0 falls silent.
void run_rank(MpiWorld* world, Uplink uplink);

}  // namespace stagepipe

#pragma once

namespace stagepipe {

// If stderr is a pipe, waits until what is in it has been read, for 5 seconds at most. Open MPI's
// launcher drops whatever a failed process wrote that it has not read by then.
void await_stderr_reader();

}  // namespace stagepipe

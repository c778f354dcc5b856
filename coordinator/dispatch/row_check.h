#pragma once

#include "coordinator/dispatch/dispatcher.h"
#include "graph/probe.h"

namespace stagepipe {

// Runs some unlike rows one at a time, and together. Throws `invalid` if that changes any answer.
void check_rows_are_independent(Dispatcher& dispatcher, const Signature& signature,
                                const InputShapes& shapes, std::size_t max_batch);

}  // namespace stagepipe

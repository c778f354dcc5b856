#pragma once

#include "coordinator/dispatch/request.h"
#include "coordinator/generation/generation_scheduler.h"
#include "graph/signature.h"

namespace stagepipe {

// The decoder's inputs for a step, but for its caches. Shorter rows are padded on the left.
[[nodiscard]] Request make_decoder_request(const Signature& signature,
                                           const GenerationScheduler::Microbatch& step);

}  // namespace stagepipe

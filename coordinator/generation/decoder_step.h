#pragma once

#include "coordinator/dispatch/request.h"
#include "coordinator/generation/generation_scheduler.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// The decoder's inputs for a microbatch, but for its caches.
// Unless it is of the decoder's phase, `source` is what that phase takes.
[[nodiscard]] Request make_decoder_request(const Signature& signature, const Decoding& decoding,
                                           const GenerationScheduler::Microbatch& microbatch,
                                           const Value& source);

}  // namespace stagepipe

#pragma once

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/generation/generation_scheduler.h"

namespace stagepipe {

// Exports differ in what they get right. This runs a few tokens one at a time, in chunks, beside
// others and padded, and lowers `limits` to the ways that give the same logits. Throws if the model
// cannot start from an empty cache.
void check_decoder(Dispatcher& dispatcher, const Signature& signature, std::int64_t vocabulary,
                   GenerationScheduler::Limits& limits);

}  // namespace stagepipe

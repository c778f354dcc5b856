#pragma once

#include "server/openai/completion_request.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// Starts a generation for each choice, and answers with them all, whole or as a stream; or with the
// first error. Either throws, or moves `respond` on.
void start_completions(Engine& engine, CompletionRequest request,
                       const Grammars::MakeFilter& make_filter, Call call, Respond& respond);

}  // namespace stagepipe

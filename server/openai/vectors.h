#pragma once

#include "server/openai/fields.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// These tokenise, and then either throw or move `respond` on.
void start_embeddings(Engine& engine, Fields& fields, Call call, Respond& respond);
void start_reranking(Engine& engine, Fields& fields, Call call, Respond& respond);

}  // namespace stagepipe

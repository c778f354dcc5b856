#pragma once

#include "server/api/model_calls.h"

// KServe's routes that run the model. Each takes a request on the server's thread, and answers it
// later, unless it throws first.
namespace stagepipe {

void handle_infer(ModelCalls& calls, HttpRequest& request, Respond& respond);
void handle_generate(ModelCalls& calls, HttpRequest& request, Respond& respond, bool streams);

}  // namespace stagepipe

#pragma once

#include "partitioner/planning/sized_model.h"

namespace stagepipe {

// Fills in the rest of `model`, which has only its graph, for generating tokens.
void size_decoder(SizedModel& model, const PlanChoices& choices);

}  // namespace stagepipe

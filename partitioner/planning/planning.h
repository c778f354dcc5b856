#pragma once

#include <memory>

#include "partitioner/planning/sized_model.h"

namespace stagepipe {

// The model file as it is stored, or the bundle's stages joined.
[[nodiscard]] Model read_whole_model(const PlanChoices& choices);

// Throws `invalid`, also if a saved plan is for another model.
[[nodiscard]] std::unique_ptr<SizedModel> open_model(const PlanChoices& choices);

// Replaces `model` by one whose largest weights are split, if the plan needs that to fit, or is
// clearly better for it.
[[nodiscard]] Partition plan_model(std::unique_ptr<SizedModel>& model,
                                   const std::vector<Resources>& ranks, const PlanChoices& choices);

// The same, for the model as it is.
[[nodiscard]] Partition plan_as_it_is(const SizedModel& model, const std::vector<Resources>& ranks,
                                      const PlanChoices& choices);

}  // namespace stagepipe

#pragma once

#include "partitioner/planning/sized_model.h"

namespace stagepipe {

// Opens `choices.draft`, to guess for that decoder. Throws `invalid` unless it can be packed, and
// has the same vocabulary.
[[nodiscard]] std::shared_ptr<SizedModel> open_draft(const Workload& decoder,
                                                     const PlanChoices& choices);

// Does nothing with null.
void attach_draft(SizedModel& model, std::shared_ptr<SizedModel> draft);

// All that the model's draft holds, with a cache of as many blocks as the model's.
[[nodiscard]] Costs::HeldWeight draft_memory(const SizedModel& model);
void add_draft_costs(const SizedModel& model, Costs& costs);

}  // namespace stagepipe

#pragma once

#include <functional>

#include "partitioner/planning/sized_model.h"

namespace stagepipe {

// Replaces `model` by one whose largest weights are split, if the plan needs that to fit, or is
// clearly better for it. A decoder gets the largest capacity that fits.
[[nodiscard]] Partition plan_model(std::unique_ptr<SizedModel>& model,
                                   const std::vector<Resources>& ranks, const PlanChoices& choices);
// For the model as it is.
[[nodiscard]] Partition plan_as_it_is(const SizedModel& model, const std::vector<Resources>& ranks,
                                      const PlanChoices& choices);

// In lines: how a decoder generates and why, and for how many sequences.
[[nodiscard]] std::vector<std::string> describe_decoder_plan(const proto::Plan& plan);

// A line for each rank that has a device: which, and what it leaves to the CPU.
[[nodiscard]] std::vector<std::string> describe_devices(const proto::Plan& plan);

// The fewest ranks that `plan_model` finds a plan for, where `ranks_for` gives that many. Throws
// `does_not_fit`.
[[nodiscard]] std::uint32_t fewest_ranks(
    SizedModel& model, const std::function<std::vector<Resources>(std::uint32_t)>& ranks_for,
    const PlanChoices& choices);

}  // namespace stagepipe

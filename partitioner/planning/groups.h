#pragma once

#include "partitioner/planning/sized_model.h"

// To the search for cuts, a tensor group is one rank that runs the first member's graph.
namespace stagepipe {

// Each has the least of its members. Throws `invalid` unless the ranks make whole groups.
[[nodiscard]] std::vector<Resources> as_groups(const std::vector<Resources>& ranks,
                                               std::uint32_t size);
// With a saved plan's stages by group.
[[nodiscard]] CutChoices for_groups(CutChoices choices);

// Gives the model's meetings the time that they take among these ranks.
void time_meetings(SizedModel& model, const std::vector<Resources>& ranks);

// Turns a partition over groups into one over their ranks. Throws `does_not_fit`.
void add_followers(const SizedModel& model, const std::vector<Resources>& ranks,
                   Partition& partition);

// Notes what one stream's token takes on the first replica's ranks: as stages alone, and as groups.
void compare_groups_with_stages(const SizedModel& model, const std::vector<Resources>& all,
                                proto::Plan& plan);

}  // namespace stagepipe

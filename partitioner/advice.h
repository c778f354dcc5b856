#pragma once

#include <optional>
#include <string>
#include <vector>

#include "partitioner/cuts.h"

// What a user could do to get a better plan. Each gives a sentence, or nothing.
namespace stagepipe {

// If most of the weights are behind one If, as in a merged decoder.
[[nodiscard]] std::optional<std::string> advise_fixing_a_flag(const Graph& graph,
                                                              const Costs& costs);

// If sequences' state is a good part of the memory.
[[nodiscard]] std::optional<std::string> advise_less_state(const Costs& costs);

// If frames take so long that leaving ranks out would raise the throughput.
[[nodiscard]] std::optional<std::string> advise_fewer_ranks(const Costs& costs,
                                                            const std::vector<Resources>& ranks,
                                                            const Cuts& cuts);

}  // namespace stagepipe

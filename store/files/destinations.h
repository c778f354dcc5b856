#pragma once

#include <filesystem>
#include <vector>

#include "store/model_source.h"

namespace stagepipe {

// Throws `invalid` if writing one of `destinations` would replace a file that the command reads,
// under whatever name, or another of them. Call it after `resolve`. Empty paths do not count.
void check_destinations(const std::vector<std::filesystem::path>& destinations,
                        const ModelSource& source, const PlanChoices& choices,
                        std::vector<std::filesystem::path> also_read = {});

}  // namespace stagepipe

#pragma once

#include <filesystem>
#include <vector>

#include "partitioner/resources.h"

namespace stagepipe {

// One entry for each rank; docs/planning.md has the format. Throws `invalid`, naming the line.
[[nodiscard]] std::vector<RankChoices> read_cluster_file(const std::filesystem::path& path);

}  // namespace stagepipe

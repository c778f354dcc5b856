#pragma once

#include <filesystem>
#include <vector>

#include "partitioner/resources.h"

namespace stagepipe {

// Lines of "NAME", "NAME slots=N" or "NAME:N"; a name that comes again adds its slots. Empty for an
// empty path. Throws `invalid`, naming the line.
[[nodiscard]] std::vector<HostSlots> read_hostfile(const std::filesystem::path& path);

}  // namespace stagepipe

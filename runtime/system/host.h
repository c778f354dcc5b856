#pragma once

#include <filesystem>

#include "proto/control.pb.h"

namespace stagepipe {

// The memory and cores that this process may use, by its affinity mask and its cgroups (v1 or v2).
// `root` is where /proc and /sys are found.
[[nodiscard]] proto::Host describe_host(const std::filesystem::path& root = "/");

}  // namespace stagepipe

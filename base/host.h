#pragma once

#include <filesystem>

#include "proto/control.pb.h"

namespace stagepipe {

// The memory and cores that this process may use, by its affinity mask and its cgroups (v1 or v2).
// `root` is where /proc and /sys are found.
[[nodiscard]] proto::Host describe_host(const std::filesystem::path& root = "/");

// The cores of those that this process can keep busy by itself.
[[nodiscard]] int usable_cores();

// $XDG_CACHE_HOME/stagepipe, or its usual default.
[[nodiscard]] std::filesystem::path cache_home();

}  // namespace stagepipe

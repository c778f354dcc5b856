#pragma once

#include <vector>

#include "partitioner/planning/sized_model.h"

namespace stagepipe {

// The time model's GPU does arithmetic, and reads its memory, this many times as fast as its core.
inline constexpr double device_speed = 20;
// The host's work for each node that it gives that GPU, whatever the node's size.
inline constexpr double launch_nanoseconds = 12'000;

// For `Costs::device_nodes`, at the model's present capacity.
[[nodiscard]] std::vector<Costs::Node> device_costs(const SizedModel& model);

// The largest of the buffers that a packed decoder's caches take on a device.
[[nodiscard]] std::uint64_t largest_device_cache(const SizedModel& model);

}  // namespace stagepipe

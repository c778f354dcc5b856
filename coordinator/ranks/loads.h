#pragma once

#include <vector>

#include "backend/kernel_nodes.h"
#include "partitioner/planning/sized_model.h"
#include "proto/control.pb.h"

namespace stagepipe {

// What each rank needs to take its place in the plan, but for the options.
[[nodiscard]] std::vector<proto::Load> make_loads(const SizedModel& model,
                                                  const Partition& partition,
                                                  const std::vector<Resources>& ranks);

void set_cache_sizes(const CacheSizes& sizes, proto::Program& program);

}  // namespace stagepipe

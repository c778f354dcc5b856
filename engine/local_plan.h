#pragma once

#include "engine/options/engine_options.h"

namespace stagepipe {

inline constexpr std::uint32_t as_few_ranks_as_fit = 0;  // As a `rank_count`.

struct LocalPlan {
  std::unique_ptr<SizedModel> model;
  Partition partition;
};

// With no ranks: this machine stands for every rank's host. `options` have been resolved.
[[nodiscard]] LocalPlan plan_here(const EngineOptions& options);

}  // namespace stagepipe

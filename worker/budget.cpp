#include "worker/budget.h"

#include <algorithm>
#include <cstdlib>

#include "backend/vulkan/adapters.h"
#include "base/error.h"
#include "base/process_memory.h"

namespace stagepipe {
namespace {

// Kernels' code, thread stacks and MPI's buffers become resident only when first used.
constexpr std::uint64_t margin_bytes = 12_MiB;

// For kernels' own buffers. The estimate has room for it in what it allows the process.
constexpr std::uint64_t scratch_bytes = 8_MiB;

}  // namespace

Pool::Options pool_options_for_loading(const proto::Load& load) {
  const std::uint64_t budget = load.stage().budget_bytes();
  return {
      .limit_bytes = budget == 0 ? Pool::unlimited : budget - std::min(budget, resident_bytes()),
      .max_idle_bytes = 0};
}

Pool::Options pool_options_for_running(const proto::Load& load, const Pool& pool) {
  const proto::Plan::Stage& stage = load.stage();
  const std::uint64_t working_bytes =
      stage.activation_bytes() * 9 / 8 + stage.frame_bytes() + scratch_bytes;
  // A paged cache is in no pool, and not resident yet.
  const std::uint64_t paged_bytes = load.program().cache_blocks() > 0 ? stage.state_bytes() : 0;
  const std::uint64_t state_bytes = stage.state_bytes() - paged_bytes;
  // What one step lets go of is half of the state's allowance at most. More idle blocks would
  // only be those of lengths that sequences have outgrown.
  Pool::Options options{.max_idle_bytes = working_bytes + state_bytes / 2,
                        .target_bytes = pool.stats().in_use_bytes + working_bytes + state_bytes,
                        .poison = std::getenv("STAGEPIPE_POISON_BUFFERS") != nullptr};
  if (stage.budget_bytes() == 0) return options;

  std::vector<std::string> files(load.program().cached_files().begin(),
                                 load.program().cached_files().end());
  files.append_range(load.draft().program().cached_files());
  for (const proto::Program* program : {&load.program(), &load.draft().program()}) {
    for (const proto::WeightFile& file : program->files()) files.push_back(file.path());
  }
  const proto::DeviceShare& device = load.program().device();
  const std::uint64_t device_bytes =
      device.adapter().shares_host_memory() ? device.budget_bytes() - vulkan_meter().used_bytes : 0;
  const std::uint64_t taken = resident_bytes() + device_bytes + untouched_bytes(files) +
                              paged_bytes + margin_bytes + load.coordinator_bytes();
  if (taken >= stage.budget_bytes()) {
    fail(ErrorKind::does_not_fit,
         "with its weights loaded it needs {}, and its budget is {}; raise --memory",
         format_bytes(taken), format_bytes(stage.budget_bytes()));
  }
  options.limit_bytes = pool.stats().in_use_bytes + stage.budget_bytes() - taken;
  return options;
}

}  // namespace stagepipe

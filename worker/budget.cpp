#include "worker/budget.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/error.h"
#include "runtime/system/process_memory.h"

namespace stagepipe {
namespace {

// Kernels' code, thread stacks and MPI's buffers become resident only when first used.
constexpr std::uint64_t margin_bytes = 12_MiB;

constexpr std::uint64_t min_idle_bytes = 4_MiB;

}  // namespace

Pool::Options pool_options_for_loading(const proto::Load& load) {
  const std::uint64_t budget = load.stage().budget_bytes();
  return {
      .limit_bytes = budget == 0 ? Pool::unlimited : budget - std::min(budget, resident_bytes()),
      .max_idle_bytes = 0};
}

Pool::Options pool_options_for_running(const proto::Load& load, const Pool& pool) {
  const proto::Plan::Stage& stage = load.stage();
  Pool::Options options{.max_idle_bytes = std::max(
                            min_idle_bytes, 2 * stage.activation_bytes() + stage.frame_bytes()),
                        .poison = std::getenv("STAGEPIPE_POISON_BUFFERS") != nullptr};
  if (stage.budget_bytes() == 0) return options;

  std::vector<std::string> files;
  for (const proto::WeightFile& file : load.program().files()) files.push_back(file.path());
  const std::uint64_t taken =
      resident_bytes() + untouched_bytes(files) + margin_bytes + load.coordinator_bytes();
  if (taken >= stage.budget_bytes()) {
    fail(ErrorKind::does_not_fit,
         "with its weights loaded it needs {}, and its budget is {}; raise --memory",
         format_bytes(taken), format_bytes(stage.budget_bytes()));
  }
  options.limit_bytes = pool.stats().in_use_bytes + stage.budget_bytes() - taken;
  return options;
}

}  // namespace stagepipe

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "cli/commands/commands.h"
#include "cli/files/atomic_file.h"
#include "cli/tables.h"
#include "runtime/system/host.h"
#include "runtime/text/json.h"
#include "worker/mpi_world.h"

namespace stagepipe {

int execute(const PlanCommand& command) {
  const std::uint32_t rank_count =
      command.rank_count.value_or(mpi_launch().value_or(LaunchedAs()).rank_count.value_or(1));
  const std::vector<Resources> resources =
      share_hosts(std::vector(rank_count, describe_host()), command.plan.resources);
  const SizedModel model(command.plan);
  const Partition result = partition(model.graph, model.sizes, resources, command.plan.cuts);
  for (const std::string& warning : result.warnings) spdlog::warn("{}", warning);
  if (!command.output.empty()) {
    check_replaceable_by_json(command.output);
    AtomicFile file(command.output);
    file.write(to_json(result.plan));
    file.commit();
  }
  fmt::print("{}", command.json ? to_json(result.plan) : format_plan(result.plan));
  return 0;
}

}  // namespace stagepipe

#include "engine/local_plan.h"

#include <ranges>

#include <spdlog/spdlog.h>

#include "backend/device/providers.h"
#include "backend/vulkan/adapters.h"
#include "base/host.h"
#include "link/mpi/mpi_world.h"
#include "runtime/program_runner.h"

namespace stagepipe {
namespace {

// With a budget for them, a plan can be made for devices that this machine lacks.
proto::Host describe_this_host(PlanChoices& choices, std::uint32_t rank_count) {
  proto::Host host = describe_host();
  if (!choices.resources.has_devices()) return host;
  prepare_vulkan();
  *host.mutable_devices() = list_devices();
  const auto share = [&] { return share_hosts(std::vector(rank_count, host), choices.resources); };
  try {
    for (const Resources& rank :
         share() | std::views::filter(&Resources::has_device) | std::views::take(1)) {
      choices.try_device = [device = rank.device](proto::Program program) {
        device.give_to(program);
        return ProgramRunner(std::move(program), std::make_shared<Pool>(), {}).cpu_nodes();
      };
    }
  } catch (const Error& error) {
    host.clear_devices();
    try {
      share();
    } catch (const Error&) {
      fail(error.kind(), "{}\n  to plan for other machines, give --device-memory", error.what());
    }
    spdlog::warn("{}; planning for a GPU that takes every node", error.what());
  }
  return host;
}

}  // namespace

LocalPlan plan_here(const EngineOptions& options) {
  PlanChoices choices = options.plan();
  const std::optional<std::uint32_t> called_for = options.called_for_ranks;
  std::optional<std::uint32_t> rank_count = options.rank_count;
  if (!rank_count)
    rank_count = called_for ? called_for : mpi_launch().value_or(LaunchedAs()).rank_count;
  const bool is_open = rank_count == as_few_ranks_as_fit;
  if (is_open && (choices.resources.budget_bytes.size() != 1 || called_for ||
                  !choices.cuts.cut_after.empty())) {
    fail(ErrorKind::invalid,
         "--ranks auto needs one --memory for all ranks, and no --cluster, --plan, --cut-after or "
         "bundle");
  }
  const std::uint32_t known_count = is_open ? 1 : rank_count.value_or(1);
  check_choices(choices.resources, known_count);
  const auto ranks_for = [&, host = describe_this_host(choices, known_count)](std::uint32_t count) {
    return share_hosts(std::vector(count, host), choices.resources);
  };
  LocalPlan planned{.model = open_model(choices)};
  if (is_open) rank_count = fewest_ranks(*planned.model, ranks_for, choices);
  planned.partition = plan_model(planned.model, ranks_for(rank_count.value_or(1)), choices);
  for (const std::string& warning : planned.partition.warnings) spdlog::warn("{}", warning);
  return planned;
}

}  // namespace stagepipe

#include <ranges>

#include <spdlog/spdlog.h>

#include "backend/device/providers.h"
#include "backend/vulkan/adapters.h"
#include "base/atomic_file.h"
#include "base/host.h"
#include "base/json.h"
#include "cli/commands/commands.h"
#include "store/files/destinations.h"
#include "cli/dot.h"
#include "cli/interrupts.h"
#include "cli/tables.h"
#include "link/mpi/mpi_world.h"
#include "runtime/program_runner.h"
#include "store/bundle_writer.h"

namespace stagepipe {
namespace {

struct Planned {
  std::unique_ptr<SizedModel> model;
  Partition partition;
};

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

// This machine stands for every rank's host.
Planned plan_here(const ModelSource& source, PlanChoices choices,
                  std::optional<std::uint32_t> rank_count,
                  const std::vector<std::filesystem::path>& replaced) {
  const std::optional<std::uint32_t> called_for = resolve(source, choices, {});
  check_destinations(replaced, source, choices);
  if (!rank_count)
    rank_count = called_for ? called_for : mpi_launch().value_or(LaunchedAs()).rank_count;
  const bool is_open = rank_count == PlanCommand::fewest_ranks;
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
  Planned planned{.model = open_model(choices)};
  if (is_open) rank_count = fewest_ranks(*planned.model, ranks_for, choices);
  planned.partition = plan_model(planned.model, ranks_for(rank_count.value_or(1)), choices);
  for (const std::string& warning : planned.partition.warnings) spdlog::warn("{}", warning);
  return planned;
}

}  // namespace

int execute(const PlanCommand& command) {
  if (!command.output.empty()) check_replaceable_by_json(command.output);
  const auto [model, partition] =
      plan_here(command.source, command.plan, command.rank_count, {command.output});
  if (!command.output.empty()) write_file(command.output, to_json(partition.plan));
  if (command.dot)
    fmt::print("{}", draw_plan(*model, partition));
  else
    fmt::print("{}", command.json ? to_json(partition.plan) : format_plan(partition.plan));
  return 0;
}

int execute(const SplitCommand& command) {
  check_bundle_destination(command.output);
  PlanChoices choices = command.plan;
  choices.cuts.needs_axis_counts = true;
  std::error_code missing;
  const std::vector<std::filesystem::path> replaced(
      std::filesystem::directory_iterator(command.output, missing), {});
  const auto [model, partition] = plan_here(command.source, choices, command.rank_count, replaced);
  const Interrupts interrupts;
  write_bundle(command.output, *model, partition, interrupts.drain());
  fmt::print("{}", format_plan(partition.plan));
  return 0;
}

}  // namespace stagepipe

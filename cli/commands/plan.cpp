#include "base/atomic_file.h"
#include "base/json.h"
#include "cli/commands/commands.h"
#include "cli/terminal/dot.h"
#include "cli/terminal/interrupts.h"
#include "cli/terminal/tables.h"
#include "engine/local_plan.h"
#include "store/bundle_writer.h"
#include "store/files/destinations.h"

namespace stagepipe {
namespace {

LocalPlan plan_for(EngineOptions& options, const std::vector<std::filesystem::path>& replaced) {
  options.resolve({});
  check_destinations(replaced, options.source, options.plan());
  return plan_here(options);
}

}  // namespace

int execute(PlanCommand command) {
  if (!command.output.empty()) check_replaceable_by_json(command.output);
  const auto [model, partition] = plan_for(command.engine, {command.output});
  if (!command.output.empty()) write_file(command.output, to_json(partition.plan));
  if (command.dot)
    fmt::print("{}", draw_plan(*model, partition));
  else
    fmt::print("{}", command.json ? to_json(partition.plan) : format_plan(partition.plan));
  return 0;
}

int execute(SplitCommand command) {
  check_bundle_destination(command.output);
  command.engine.plan().cuts.needs_axis_counts = true;
  command.engine.source.wants_text = true;
  std::error_code missing;
  const std::vector<std::filesystem::path> replaced(
      std::filesystem::directory_iterator(command.output, missing), {});
  const auto [model, partition] = plan_for(command.engine, replaced);
  if (model->group_size() > 1) {
    fail(ErrorKind::invalid,
         "a bundle has standard models, which a group's are not; serve the model with this plan "
         "instead");
  }
  const Interrupts interrupts;
  write_bundle(command.output, *model, partition, command.engine.plan().text_files,
               interrupts.drain());
  fmt::print("{}", format_plan(partition.plan));
  return 0;
}

}  // namespace stagepipe

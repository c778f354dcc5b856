#include <cstdio>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "cli/commands/commands.h"
#include "cli/launch.h"
#include "coordinator/service.h"
#include "runtime/text/printable.h"

namespace stagepipe {
namespace {

int serve(const ServeCommand& command, Job& job, Interrupts& interrupts) {
  // A bundle has its model's name.
  const PlanChoices& plan = command.pipeline.plan;
  const bool is_bundle = plan.cuts.saved && plan.bundle_stage_count > 0;
  const std::filesystem::path file =
      is_bundle ? std::filesystem::path(plan.cuts.saved->model()) : plan.model;
  const std::string name = command.name.empty() ? printable(file.stem().string()) : command.name;
  if (name != printable(name) || name.contains('/')) {
    fail(ErrorKind::invalid,
         "--name {} cannot be part of a URL; leave out slashes and control characters",
         quote(name));
  }
  const auto wind_down = [&] { interrupts.request_drain(); };
  Pipeline pipeline(job, command.pipeline, wind_down);
  Service service(pipeline, name, command.listen, wind_down);
  try {
    pipeline.start(interrupts.drain());
  } catch (const Error&) {
    if (interrupts.drain().stop_requested() && !pipeline.loss()) return 0;
    throw;
  }
  spdlog::info("serving {} at {}/v2/models/{}", quote(name), service.address().url(), name);
  fmt::println("ready {}", service.address().url());
  std::fflush(stdout);

  interrupts.wait_for_drain();
  service.drain(interrupts.give_up());
  if (const std::optional<Error> loss = pipeline.loss()) throw Error(*loss);
  return 0;
}

}  // namespace

int execute(ServeCommand command) {
  return with_ranks(
      command.launch, command.source, command.pipeline.plan,
      [&](Job& job, Interrupts& interrupts) { return serve(command, job, interrupts); });
}

}  // namespace stagepipe

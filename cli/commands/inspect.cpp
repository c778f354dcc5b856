#include <spdlog/spdlog.h>

#include "base/printable.h"
#include "cli/commands/commands.h"
#include "cli/terminal/inspection.h"
#include "model/bundle.h"
#include "stagepipe/session.h"

namespace stagepipe {

int execute(InspectCommand command) {
  command.engine.resolve({});
  const PlanChoices& plan = command.engine.plan();
  if (plan.bundle_stage_count > 0) {
    fail(ErrorKind::invalid,
         "a bundle holds several models; inspect one, such as {}, or see them all with `stagepipe "
         "plan`",
         quote((plan.model / bundle_stage_name(0)).string()));
  }
  Session session(plan.model);
  for (const auto& library : command.engine.source.op_libraries) session.load_op_library(library);
  if (command.dot) {
    fmt::print("{}", session.export_dot());
    return 0;
  }
  Inspection model{.inputs = session.input_info(),
                   .outputs = session.output_info(),
                   .metadata = session.metadata(),
                   .info = session.model_info()};
  model.sized_for = choose_input_shapes(model.inputs, plan.sizes);
  model.estimate = session.estimated_memory_bytes({.shapes = model.sized_for});
  if (!model.estimate) spdlog::warn("no value could be sized; `stagepipe plan` says why");
  fmt::print("{}", command.json ? inspection_json(model) : format_inspection(model));
  return 0;
}

}  // namespace stagepipe

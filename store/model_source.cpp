#include "store/model_source.h"

#include "store/cluster_file.h"
#include "base/text_file.h"
#include "store/hub/hub.h"
#include "model/bundle.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

proto::Plan read_plan(const fs::path& path) {
  const std::string text = read_text_file(path);
  proto::Plan plan;
  try {
    from_json(text, plan);
  } catch (const Error& error) {
    throw error.at(quote(path.string()) + " is not a plan");
  }
  if (plan.format_version() > plan_format_version) {
    fail(ErrorKind::invalid,
         "{} has format_version {}, and this stagepipe reads up to {}; upgrade it, or plan again",
         quote(path.string()), plan.format_version(), plan_format_version);
  }
  if (plan.format_version() == 0 || plan.stages().empty() ||
      std::cmp_greater(plan.stages_size(), max_ranks)) {
    fail(ErrorKind::invalid, "{} is not a plan; make one with `stagepipe plan -o`",
         quote(path.string()));
  }
  return plan;
}

void follow_state(const proto::Plan& plan, StateChoices& state) {
  if (!state.pairs.empty() && plan.state().empty()) return;
  if (state.pairs.empty()) {
    for (const auto& [input, output] : plan.state()) state.pairs.push_back({input, output});
  }
  if (!state.max_sequences && plan.has_max_sequences()) state.max_sequences = plan.max_sequences();
  if (!state.max_context && plan.max_context() > 0) state.max_context = plan.max_context();
}

void follow(const proto::Plan& plan, PlanChoices& choices) {
  if (!choices.cuts.cut_after.empty() || !choices.fixed_inputs.empty()) {
    fail(ErrorKind::invalid,
         "a saved plan or a bundle has settled the cuts; leave out --cut-after and --fix-input");
  }
  choices.cuts.saved = plan;
  choices.cuts.balance = plan.balance() == "memory" ? Balance::memory : Balance::time;
  for (const auto& [name, number] : plan.fixed_inputs()) choices.fixed_inputs[name] = number;
  follow_state(plan, choices.state);
  const bool is_decoder = plan.max_context() > 0 && plan.state().empty();
  const bool generates = choices.state.may_generate && choices.state.max_sequences != 0U;
  if (choices.max_batch == 0 && (!is_decoder || generates)) choices.max_batch = plan.max_batch();
  if (choices.sizes.dimensions.empty() && choices.sizes.shapes.empty()) {
    for (const proto::Plan::Input& input : plan.inputs()) {
      if (plan.state().contains(input.name())) continue;
      Shape& shape =
          choices.sizes.shapes[input.name()] = {input.shape().begin(), input.shape().end()};
      if (plan.max_batch() > 0 && !shape.empty())
        shape.front() = 1;  // It was a whole microbatch's.
    }
  }
  for (const proto::Plan::Stage& stage : plan.stages())
    choices.resources.saved_budget_bytes.push_back(stage.budget_bytes());
}

}  // namespace

std::optional<std::uint32_t> resolve(const ModelSource& source, PlanChoices& choices,
                                     const std::stop_token& stop) {
  choices.operators = load_operators(source.op_libraries);
  if (!source.cluster.empty()) choices.resources.cluster = read_cluster_file(source.cluster);
  if (!source.plan.empty()) follow(read_plan(source.plan), choices);
  if (std::error_code missing; !fs::exists(source.model, missing) && source.model.contains(":/") &&
                               !lowercase(source.model).starts_with(hub_scheme)) {
    fail(ErrorKind::invalid,
         "{} is not a file; a model on the Hugging Face Hub is hf://OWNER/REPO[/FILE]",
         quote(source.model));
  }
  choices.model = lowercase(source.model).starts_with(hub_scheme)
                      ? fetch_from_hub(source.model, stop)
                      : fs::path(source.model);
  if (std::error_code missing; fs::exists(choices.model / bundle_plan_name, missing)) {
    if (!source.plan.empty())
      fail(ErrorKind::invalid, "a bundle has its own plan; leave out --plan");
    follow(read_plan(choices.model / bundle_plan_name), choices);
    choices.bundle_stage_count = choices.cuts.saved.value_or(proto::Plan()).stages_size();
  }
  if (!source.cluster.empty()) return static_cast<std::uint32_t>(choices.resources.cluster.size());
  return choices.cuts.saved.transform([&](const proto::Plan& plan) -> std::uint32_t {
    return plan.stages_size() * (has_replicas(plan) ? 1 : std::max(choices.cuts.replicas, 1U));
  });
}

}  // namespace stagepipe

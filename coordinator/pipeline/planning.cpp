#include "coordinator/pipeline/planning.h"

#include <expected>

#include "runtime/model/bundle.h"
#include "runtime/model/split_weights.h"
#include "runtime/text/printable.h"

namespace stagepipe {
namespace {

using Attempt = std::expected<Partition, Error>;

Attempt attempt(const SizedModel& model, const std::vector<Resources>& ranks,
                const CutChoices& choices) {
  try {
    return partition(model.graph, model.sizes, ranks, choices);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::does_not_fit) throw;
    return std::unexpected(error);
  }
}

// A weight that is a small part of a stage decides nothing.
std::uint64_t smallest_worth_splitting(const SizedModel& model, std::size_t rank_count) {
  std::uint64_t total = 0;
  for (const ValueId id : model.graph.fixed_values_behind(0, model.graph.nodes().size())) {
    if (model.graph[id].origin == Graph::Origin::weight) total += model.sizes.bytes[id];
  }
  return std::max<std::uint64_t>(total / (8 * rank_count), 16_MiB);
}

}  // namespace

Model read_whole_model(const PlanChoices& choices) {
  if (choices.bundle_stage_count > 0)
    return read_bundle(choices.model, choices.bundle_stage_count, choices.operators);
  Model stored = read_stored_model(choices.model);
  stored.operators = choices.operators;
  return stored;
}

std::unique_ptr<SizedModel> open_model(const PlanChoices& choices) {
  const std::optional<proto::Plan>& saved = choices.cuts.saved;
  Model model = read_whole_model(choices);
  if (choices.bundle_stage_count > 0)
    return std::make_unique<SizedModel>(std::move(model), choices.sizes);
  if (saved && saved->model_fingerprint() != format_fingerprint(model.fingerprint)) {
    fail(ErrorKind::invalid, "the plan was made for another model ({}), not for {}; plan again",
         quote(saved->model()), quote(choices.model.string()));
  }
  model = prepare_model(std::move(model), choices.fixed_inputs);
  if (saved && saved->split_weight_bytes() > 0) split_weights(model, saved->split_weight_bytes());
  return std::make_unique<SizedModel>(std::move(model), choices.sizes);
}

Partition plan_model(std::unique_ptr<SizedModel>& model, const std::vector<Resources>& ranks,
                     const PlanChoices& choices) {
  Attempt result = attempt(*model, ranks, choices.cuts);
  const bool is_free = !choices.cuts.saved && choices.cuts.cut_after.empty();
  if (is_free && (!result || ranks.size() > 1)) {
    const std::uint64_t min_bytes = smallest_worth_splitting(*model, ranks.size());
    if (Model copy = model->graph.model(); split_weights(copy, min_bytes)) {
      auto split = std::make_unique<SizedModel>(std::move(copy), choices.sizes);
      Attempt other = attempt(*split, ranks, choices.cuts);
      if (!result || (other && is_clearly_better(other->bottleneck, result->bottleneck,
                                                 choices.cuts.balance))) {
        result = std::move(other);
        if (result) result->plan.set_split_weight_bytes(min_bytes);
        model = std::move(split);
      }
    }
  }
  if (!result) throw Error(result.error());
  for (const auto& [name, number] : choices.fixed_inputs)
    (*result->plan.mutable_fixed_inputs())[printable(name)] = number;
  return *std::move(result);
}

}  // namespace stagepipe

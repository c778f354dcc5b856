#include "partitioner/planning/planning.h"

#include <expected>

#include "graph/kinds/decoder.h"
#include "model/bundle.h"
#include "graph/passes/split_weights.h"
#include "base/printable.h"
#include "graph/passes/prepare.h"

namespace stagepipe {
namespace {

using Attempt = std::expected<Partition, Error>;

Attempt attempt(const SizedModel& model, const std::vector<Resources>& ranks,
                const PlanChoices& choices) {
  try {
    return plan_as_it_is(model, ranks, choices);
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

// From the rate of microbatches, which the partitioner gives.
double rows_per_second(const proto::Plan& plan, const Workload& workload) {
  if (workload.kind != Workload::Kind::decoder)
    return plan.requests_per_second() * std::max(workload.max_batch, 1U);
  // A sequence has one token on its way at a time.
  const int replicas =
      std::ranges::max(plan.stages() | std::views::transform(&proto::Plan::Stage::replica)) + 1;
  return std::min(plan.requests_per_second() * workload.max_rows,
                  static_cast<double>(replicas) * workload.max_sequences / plan.latency_seconds());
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
    return std::make_unique<SizedModel>(std::move(model), choices);
  if (saved && saved->model_fingerprint() != format_fingerprint(model.fingerprint)) {
    fail(ErrorKind::invalid, "the plan was made for another model ({}), not for {}; plan again",
         quote(saved->model()), quote(choices.model.string()));
  }
  FixedInputs fixed = choices.fixed_inputs;
  if (generates(model, choices) &&
      std::ranges::contains(model.proto.graph().input(), decoder_flag, &onnx::ValueInfoProto::name))
    fixed[decoder_flag] = 1;
  model = prepare_model(std::move(model), fixed);
  const std::uint64_t split_bytes = saved ? saved->split_weight_bytes() : 0;
  if (split_bytes > 0) split_weights(model, split_bytes);
  auto sized = std::make_unique<SizedModel>(std::move(model), choices);
  sized->split_weight_bytes = split_bytes;
  return sized;
}

Partition plan_as_it_is(const SizedModel& model, const std::vector<Resources>& ranks,
                        const PlanChoices& choices) {
  Partition result = partition(model.graph, model.sizes, model.costs, ranks, choices.cuts);
  if (model.split_weight_bytes > 0) result.plan.set_split_weight_bytes(model.split_weight_bytes);
  result.plan.set_max_batch(choices.max_batch);
  result.plan.set_max_sequences(model.workload.max_sequences);
  result.plan.set_max_context(model.workload.max_context);
  result.plan.set_requests_per_second(rows_per_second(result.plan, model.workload));
  for (const StateNames& pair : choices.state.pairs)
    (*result.plan.mutable_state())[printable(pair.input)] = printable(pair.output);
  auto& fixed = *result.plan.mutable_fixed_inputs();
  for (const auto& [name, number] : choices.fixed_inputs) fixed[printable(name)] = number;
  if (std::ranges::contains(model.graph.model().fixed_inputs, decoder_flag,
                            &onnx::TensorProto::name))
    fixed.try_emplace(decoder_flag, 1);
  return result;
}

Partition plan_model(std::unique_ptr<SizedModel>& model, const std::vector<Resources>& ranks,
                     const PlanChoices& choices) {
  Attempt result = attempt(*model, ranks, choices);
  const bool is_free =
      !choices.cuts.saved && choices.cuts.cut_after.empty() && model->split_weight_bytes == 0;
  // Between the blocks of a decoder's output matrix, logits would travel.
  const bool may_gain =
      ranks.size() > 1 && (!model->state.is_decoder || choices.cuts.balance == Balance::memory);
  if (is_free && (!result || may_gain)) {
    const std::uint64_t min_bytes = smallest_worth_splitting(*model, ranks.size());
    if (Model copy = model->graph.model(); split_weights(copy, min_bytes)) {
      auto split = std::make_unique<SizedModel>(std::move(copy), choices);
      split->split_weight_bytes = min_bytes;
      split->workload = model->workload;
      Attempt other = attempt(*split, ranks, choices);
      if (!result || (other && is_clearly_better(other->bottleneck, result->bottleneck,
                                                 choices.cuts.balance))) {
        result = std::move(other);
        if (result) model = std::move(split);
      }
    }
  }
  if (!result) throw Error(result.error());
  return *std::move(result);
}

}  // namespace stagepipe

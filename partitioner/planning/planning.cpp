#include "partitioner/planning/planning.h"

#include <algorithm>
#include <expected>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "graph/cut/extract.h"
#include "partitioner/estimate.h"
#include "partitioner/planning/capacity.h"
#include "partitioner/planning/decoder_sizes.h"
#include "partitioner/planning/device_costs.h"
#include "partitioner/planning/draft.h"
#include "partitioner/planning/groups.h"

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

// With the largest capacity that fits, or else the error of the smallest.
Attempt attempt_capacities(SizedModel& model, const std::vector<Resources>& ranks,
                           const PlanChoices& choices) {
  if (choices.try_device && !model.cpu_nodes)
    model.cpu_nodes =
        choices.try_device(weightless_program(model.graph)) | std::ranges::to<std::set>();
  if (model.workload.kind != ModelKind::decoder) return attempt(model, ranks, choices);
  time_meetings(model, ranks);
  const std::vector<Capacity> capacities =
      decoder_capacities(model.workload.decoding, choices.state);
  const auto with = [&](const Capacity& capacity) {
    set_capacity(model, capacity, choices);
    return attempt(model, ranks, choices);
  };
  if (Attempt first = with(capacities.front()); first || capacities.size() == 1) return first;
  return with(*std::partition_point(capacities.begin() + 1, capacities.end() - 1,
                                    [&](const Capacity& capacity) { return !with(capacity); }));
}

// A weight that is a small part of a stage decides nothing.
std::uint64_t smallest_worth_splitting(const SizedModel& model, std::size_t rank_count) {
  std::uint64_t total = 0;
  for (const ValueId id : model.graph.fixed_values_behind(0, model.graph.nodes().size())) {
    if (model.graph[id].origin == Graph::Origin::weight) total += model.sizes.bytes[id];
  }
  return std::max<std::uint64_t>(total / (8 * rank_count), 16_MiB);
}

// `split` gets the model that the plan is for, unless that is `model` itself.
Attempt attempt_splitting(SizedModel& model, std::unique_ptr<SizedModel>& split,
                          const std::vector<Resources>& ranks, const PlanChoices& choices) {
  Attempt result = attempt_capacities(model, ranks, choices);
  const bool is_free = !choices.cuts.saved && choices.cuts.cut_after.empty() &&
                       model.split_weight_bytes == 0 && !model.whole;
  // Between the blocks of a decoder's output matrix, logits would travel.
  const bool may_gain =
      ranks.size() > 1 && !model.is_calibrated() &&
      (model.workload.kind != ModelKind::decoder || choices.cuts.balance == Balance::memory);
  if (!is_free || (result && !may_gain)) return result;
  std::unique_ptr<SizedModel> other_model =
      model.with_split_weights(smallest_worth_splitting(model, ranks.size()), choices);
  if (!other_model) return result;
  Attempt other = attempt_capacities(*other_model, ranks, choices);
  if (result &&
      !(other && is_clearly_better(other->bottleneck, result->bottleneck, choices.cuts.balance)))
    return result;
  if (other) split = std::move(other_model);
  return other;
}

// The partitioner's times are for the microbatch that it balanced. These are for new tokens alone,
// with every sequence running; and for prompts alone.
void predict_decoding(const SizedModel& model, Partition& partition) {
  proto::Plan& plan = partition.plan;
  const Decoding& decoding = model.workload.decoding;
  const std::size_t sequences = model.workload.capacity.max_sequences;
  const PackedExtent usual = decoding.is_packed ? usual_extent(model.workload) : PackedExtent();
  const std::size_t chunk = std::min(decoding.max_tokens, 128U);
  plan.set_requests_per_second(0);
  const auto are_one_replica = [](auto& one, auto& next) {
    return one.replica() == next.replica();
  };
  for (auto stages : *plan.mutable_stages() | std::views::chunk_by(are_one_replica)) {
    if (stages.front().replica() < 0) continue;
    const std::size_t depth = std::ranges::distance(stages);
    const std::size_t rows =
        std::min<std::size_t>(decoding.max_rows, (sequences + depth - 1) / depth);
    double slowest = 1e-9;
    double slowest_chunk = 1e-9;
    double latency = 0;
    for (proto::Plan::Stage& stage : stages) {
      const SegmentBounds& bounds = partition.stages[stage.rank()];
      const auto time = [&](std::size_t tokens, std::size_t sampled) {
        const double launches = stage.device_budget_bytes() > 0 ? stage.node_count() : 0;
        return decoding_nanoseconds(model, bounds.front(), bounds.back(), tokens, sampled) +
               launches * launch_nanoseconds * device_speed + 1;
      };
      const double unit = stage.estimated_seconds() / time(usual.tokens, usual.sequences);
      const double each_sent = stage.send_seconds() / decoding.max_tokens;
      stage.set_estimated_seconds(unit * time(rows, rows));
      stage.set_send_seconds(each_sent * static_cast<double>(rows));
      slowest = std::max({slowest, stage.estimated_seconds(), stage.send_seconds()});
      slowest_chunk =
          std::max({slowest_chunk, unit * time(chunk, 1), each_sent * static_cast<double>(chunk)});
      latency += stage.estimated_seconds() + stage.send_seconds();
    }
    if (stages.front().replica() == 0) plan.set_latency_seconds(latency);
    // A sequence has one token on its way at a time.
    plan.set_requests_per_second(
        plan.requests_per_second() +
        std::min(static_cast<double>(rows) / slowest, static_cast<double>(sequences) / latency));
    if (!decoding.decoder.encoder) {
      plan.set_prompt_tokens_per_second(plan.prompt_tokens_per_second() +
                                        static_cast<double>(chunk) / slowest_chunk);
    }
    plan.set_total_sequences(plan.total_sequences() + sequences);
  }
}

void check_cache_buffers(const SizedModel& model, const std::vector<Resources>& ranks) {
  const std::uint64_t needed = largest_device_cache(model);
  for (const Resources& rank : ranks) {
    const std::uint64_t most = rank.device.adapter.max_buffer_bytes();
    if (most == 0 || needed <= most) continue;
    fail(ErrorKind::does_not_fit,
         "a layer's keys take {}, and a buffer on {} holds {} at most; lower --max-sequences, "
         "--max-context or --cache-tokens",
         format_bytes(needed), rank.device.choice.text(), format_bytes(most));
  }
}

void describe_decoding(const SizedModel& model, const PlanChoices& choices, Partition& partition) {
  const Decoding& decoding = model.workload.decoding;
  proto::Plan& plan = partition.plan;
  plan.set_decoding(decoding.is_packed ? "packed" : "plain");
  plan.set_decoding_reason(decoding.why_plain);
  plan.set_cache_tokens(model.workload.capacity.cache_tokens);
  bool is_fp16 = decoding.decoder.caches.front().type == DataType::fp16;
  for (const Graph::Node& node : model.graph.nodes()) {
    if (is_paged_attention(*node.proto)) is_fp16 = cache_form(*node.proto).is_fp16;
  }
  plan.set_cache_type(is_fp16 ? "fp16" : "fp32");
  if (choices.state.cache_is_fp16.value_or(is_fp16) != is_fp16)
    partition.warnings.emplace_back(
        "--cache-type does nothing: a plain decoder keeps its own caches");
  if (std::ranges::contains(model.graph.model().fixed_inputs, decoder_flag,
                            &onnx::TensorProto::name))
    plan.mutable_fixed_inputs()->try_emplace(decoder_flag, 1);
  if (decoding.speculation.drafter == Speculation::Drafter::ngram) plan.set_draft("ngram");
  if ((choices.drafts_ngrams || choices.draft) && !decoding.decoder.can_speculate()) {
    partition.warnings.push_back(
        fmt::format("--draft is off: {}", decoding.decoder.encoder
                                              ? "it is not for encoder-decoders"
                                              : "recurrent state cannot take back a wrong guess"));
  }
  if (model.draft) {
    plan.set_draft(printable(choices.draft->name));
    plan.set_draft_bytes(draft_memory(model).held_bytes);
  }
  predict_decoding(model, partition);
}

}  // namespace

Partition plan_as_it_is(const SizedModel& model, const std::vector<Resources>& ranks,
                        const PlanChoices& choices) {
  constexpr std::array kinds{"stateless", "stateful", "decoder"};
  check_cache_buffers(model, ranks);
  Partition result = partition(model.graph, model.sizes, model.costs_for(ranks),
                               as_groups(ranks, model.group_size()), for_groups(choices.cuts));
  proto::Plan& plan = result.plan;
  plan.set_name(printable(choices.name));
  plan.set_kind(kinds.at(std::to_underlying(model.workload.kind)));
  plan.mutable_passes()->Assign(model.passes.begin(), model.passes.end());
  if (model.split_weight_bytes > 0) plan.set_split_weight_bytes(model.split_weight_bytes);
  plan.set_max_batch(choices.max_batch);
  plan.set_max_sequences(model.workload.capacity.max_sequences);
  plan.set_max_context(model.workload.capacity.max_context);
  plan.set_requests_per_second(plan.requests_per_second() * std::max(model.workload.max_batch, 1U));
  for (const StateNames& pair : choices.state.pairs)
    (*plan.mutable_state())[as_utf8(pair.input)] = as_utf8(pair.output);
  for (const auto& [name, number] : choices.fixed_inputs)
    (*plan.mutable_fixed_inputs())[as_utf8(name)] = number;
  if (model.workload.kind == ModelKind::decoder) describe_decoding(model, choices, result);
  add_followers(model, ranks, result);
  if (model.workload.decoding.is_packed && !model.workload.decoding.decoder.encoder)
    compare_groups_with_stages(model, ranks, plan);
  return result;
}

Partition plan_model(std::unique_ptr<SizedModel>& model, const std::vector<Resources>& ranks,
                     const PlanChoices& choices) {
  std::unique_ptr<SizedModel> split;
  Attempt result = attempt_splitting(*model, split, ranks, choices);
  if (!result) throw Error(result.error());
  if (split) model = std::move(split);
  return *std::move(result);
}

std::vector<std::string> describe_decoder_plan(const proto::Plan& plan) {
  const std::uint64_t replicas = plan.total_sequences() / plan.max_sequences();
  const bool is_shared =
      plan.cache_tokens() < std::uint64_t{plan.max_sequences()} * plan.max_context();
  std::vector<std::string> lines{
      plan.decoding() == "packed" ? "decoding is packed"
                                  : "decoding is plain: " + plan.decoding_reason(),
      fmt::format("{} of up to {} tokens {} an {} cache of {} tokens{}",
                  count_of(plan.max_sequences(), "sequence"), plan.max_context(),
                  is_shared ? "share" : "in", plan.cache_type(), plan.cache_tokens(),
                  replicas > 1 ? fmt::format(", on each of {} replicas: {} in all", replicas,
                                             plan.total_sequences())
                               : "")};
  if (plan.tensor_parallel() > 1)
    lines.push_back(fmt::format("each stage is a group of {} ranks", plan.tensor_parallel()));
  if (plan.draft_bytes() > 0) {
    lines.push_back(fmt::format("the draft {} takes {} on the last stage", quote(plan.draft()),
                                format_bytes(plan.draft_bytes())));
  }
  return lines;
}

std::vector<std::string> describe_devices(const proto::Plan& plan) {
  std::vector<std::string> lines;
  for (const proto::Plan::Stage& stage : plan.stages()) {
    if (stage.device_budget_bytes() == 0 || stage.node_count() == 0) continue;
    std::string& line = lines.emplace_back(
        fmt::format("rank {} computes on {}", stage.rank(),
                    stage.device_name().empty() ? stage.device() : stage.device_name()));
    if (stage.cpu_nodes().empty()) continue;
    line +=
        fmt::format(", which leaves {} to the CPU: {}", count_of(stage.cpu_nodes_size(), "node"),
                    list({stage.cpu_nodes().begin(), stage.cpu_nodes().end()}, 3));
  }
  return lines;
}

std::uint32_t fewest_ranks(SizedModel& model,
                           const std::function<std::vector<Resources>(std::uint32_t)>& ranks_for,
                           const PlanChoices& choices) {
  constexpr std::uint32_t most = 256;
  const auto with = [&](std::uint32_t count) {
    std::unique_ptr<SizedModel> split;
    return attempt_splitting(model, split, ranks_for(count * model.group_size()), choices);
  };
  std::uint32_t least = std::max(choices.cuts.replicas, 1U);
  std::uint32_t enough = least;
  for (Attempt result = with(enough); !result; result = with(enough *= 2)) {
    if (enough >= most) throw Error(result.error());
    least = enough + 1;
  }
  const auto counts = std::views::iota(least, enough + 1);
  return model.group_size() *
         *std::ranges::partition_point(counts.begin(), counts.end() - 1,
                                       [&](std::uint32_t count) { return !with(count); });
}

}  // namespace stagepipe

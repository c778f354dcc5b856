#include "engine/encoder.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

std::vector<Dimension> axes_of(const Signature::Port& port) {
  return port.type.dimensions.value_or(std::vector<Dimension>());
}

// An export of a decoder that embeds still takes a past.
bool is_unused_past(const Signature::Port& input) {
  const std::vector<Dimension> axes = axes_of(input);
  return input.name.starts_with("past_key_values.") && axes.size() == 4 && axes[1].size > 0 &&
         axes[3].size > 0;
}

void check_encoder_inputs(const Signature& signature, const Workload& workload) {
  if (workload.kind != ModelKind::stateless)
    fail(ErrorKind::invalid, "this model generates or keeps state, and makes no vectors or scores");
  constexpr std::array known{"input_ids", "attention_mask", "token_type_ids", "position_ids"};
  for (const Signature::Port& input : signature.inputs) {
    if (std::ranges::contains(known, input.name) || is_unused_past(input)) continue;
    fail(ErrorKind::invalid, "the model's input {} cannot be made from text; use its infer route",
         quote(input.name));
  }
}

std::optional<std::uint32_t> find_output(const Signature& signature, const auto& fits) {
  const auto found = std::ranges::find_if(signature.outputs, fits);
  if (found == signature.outputs.end()) return std::nullopt;
  return static_cast<std::uint32_t>(found - signature.outputs.begin());
}

proto::Pooling pooling_of_scores(const Signature& signature) {
  const auto output = find_output(signature, [](const Signature::Port& port) {
    const std::vector<Dimension> axes = axes_of(port);
    return port.name == "logits" && axes.size() == 2 && axes[1].size <= 1;
  });
  if (!output)
    fail(ErrorKind::invalid, "the model is no reranker: it has no output 'logits' of [pairs, 1]");
  proto::Pooling pooling;
  pooling.set_output(*output);
  return pooling;
}

proto::Pooling pooling_of_vectors(const Signature& signature, const EncoderSettings& settings,
                                  std::optional<Pooling> chosen) {
  proto::Pooling pooling;
  pooling.set_normalizes(settings.normalizes);
  const auto named = [&](std::string_view name) {
    return find_output(signature, [&](const Signature::Port& port) { return port.name == name; });
  };
  if (const auto pooled = named("sentence_embedding"); pooled && !chosen) {
    pooling.set_output(*pooled);
    return pooling;
  }
  const auto output = named("last_hidden_state").or_else([&] {
    return find_output(signature, [](const Signature::Port& port) {
      return axes_of(port).size() == 3 && !port.name.contains("logits");
    });
  });
  if (!output) {
    fail(
        ErrorKind::invalid,
        "the model makes no vectors: it has no output 'last_hidden_state' or 'sentence_embedding'");
  }
  if (!settings.other_module.empty() && !chosen) {
    fail(ErrorKind::unsupported,
         "modules.json has a step {} that the graph lacks; export it with `optimum-cli export onnx "
         "--library sentence_transformers`",
         quote(settings.other_module));
  }
  if (!chosen) chosen = settings.pooling;
  if (!chosen) {
    fail(ErrorKind::unsupported, "the model's folder {}; start it with --pooling mean, cls or last",
         settings.other_pooling.empty()
             ? "does not say how to pool its tokens"
             : fmt::format("pools by {}, which is not supported", quote(settings.other_pooling)));
  }
  constexpr std::array modes{proto::Pooling::MEAN, proto::Pooling::CLS, proto::Pooling::LAST};
  pooling.set_output(*output);
  pooling.set_mode(modes.at(std::to_underlying(*chosen)));
  return pooling;
}

}  // namespace

Encoder::Encoder(Task task, const Signature& signature, const Workload& workload,
                 const EncoderSettings& settings, std::optional<Pooling> chosen)
    : has_mask(std::ranges::contains(signature.inputs, "attention_mask", &Signature::Port::name)) {
  check_encoder_inputs(signature, workload);
  pooling = task == Task::rank ? pooling_of_scores(signature)
                               : pooling_of_vectors(signature, settings, chosen);
  const std::vector<Dimension> axes = axes_of(signature.input("input_ids"));
  if (axes.size() != 2 || axes[0].size > 1 || (axes[1].size > 0 && !has_mask)) {
    fail(ErrorKind::invalid,
         "for text, input_ids must be [batch, tokens]: with a batch that is open or 1, and with an "
         "attention_mask if the tokens are fixed");
  }
  fixed_length = std::max<std::int64_t>(axes[1].size, 0);
  may_merge = axes[0].size < 0 && !workload.quantises_at_run_time;
  const Shape& planned = workload.request_shapes.at("input_ids");
  planned_tokens = std::max<std::size_t>(planned.at(0), workload.max_batch) * planned.at(1);
}

std::size_t Encoder::rows_beside(std::size_t length) const {
  return may_merge ? std::max(planned_tokens / std::max(length, fixed_length), 1UZ) : 1;
}

// Padding is computed like any token, so an eighth of it is the most that is worth a merge.
std::size_t Encoder::shortest_beside(std::size_t length) const {
  if (fixed_length > 0) return 1;
  return has_mask ? length - std::min(length, std::max(length / 8, 4UZ)) : length;
}

NamedValues Encoder::inputs_for(const Signature& signature, std::span<const Row> rows) const {
  const std::size_t length = std::max(rows.front().tokens.size(), fixed_length);
  NamedValues inputs;
  for (const Signature::Port& input : signature.inputs) {
    if (is_unused_past(input)) {
      const std::vector<Dimension> axes = axes_of(input);
      inputs.push_back({input.name, make_value(input.type.element,
                                               {std::ssize(rows), axes[1].size, 0, axes[3].size})});
      continue;
    }
    std::vector<Token> numbers(rows.size() * length);
    for (const auto [row, place] : std::views::zip(rows, numbers | std::views::chunk(length))) {
      if (input.name == "input_ids") std::ranges::copy(row.tokens, place.begin());
      if (input.name == "token_type_ids") std::ranges::copy(row.type_ids, place.begin());
      if (input.name == "attention_mask") std::fill_n(place.begin(), row.tokens.size(), 1);
      if (input.name == "position_ids") std::ranges::iota(place, 0);
    }
    inputs.push_back(
        {input.name,
         from_integers(input.type.element, {std::ssize(rows), static_cast<std::int64_t>(length)},
                       numbers)});
  }
  return inputs;
}

}  // namespace stagepipe

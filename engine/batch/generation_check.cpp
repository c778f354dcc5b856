#include "engine/batch/generation_check.h"

#include <algorithm>

#include "base/error.h"
#include "graph/passes/last_logits.h"
#include "graph/passes/phases/joining.h"
#include "model/graph_edits.h"
#include "model/walk.h"
#include "partitioner/planning/prepared_model.h"

namespace stagepipe {

GenerationCheck::GenerationCheck(const PlanChoices& choices, const proto::Plan& plan,
                                 Decoder decoder)
    : decoder_(std::move(decoder)) {
  Model model = read_whole_model(choices);
  keep_whole_caches(model);
  if (plan.cache_type() == "fp16") allowed_ = 0.1;
  for_each_graph(*model.proto.mutable_graph(), [&](onnx::GraphProto& graph) {
    graph.clear_value_info();  // Some of the builder's are wrong, and ONNX Runtime then fails.
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (!is_contrib(node, "MatMulNBits")) continue;
      if (integer_attribute(node, "accuracy_level") > 1) allowed_ = 1;
      remove_attribute(node, "accuracy_level");
    }
  });
  if (decoder_.encoder) {
    for (const Phase phase : {Phase::encoder, Phase::cross})
      unsplit_.emplace(phase, only_phase(model, phase));
    model = only_phase(model, Phase::decoder);
  }
  for (const auto& [name, type] : declared_inputs(model.proto.graph()))
    signature_.inputs.push_back({.name = name, .type = type});
  unsplit_.emplace(Phase::decoder, model);
}

NamedValues GenerationCheck::source_caches(const Generation& generation,
                                           const SourceEncoder& encoder) {
  const Tokens& tokens = generation.tokens;
  const NamedValues encoded =
      unsplit_.at(Phase::encoder)
          .run(encoder.inputs(
              tokens.empty() ? generation.features
                             : from_integers(DataType::int64, {1, std::ssize(tokens)}, tokens)));
  const NamedValues made =
      unsplit_.at(Phase::cross).run({{SourceEncoder::encoded, encoded.front().value}});
  NamedValues caches;
  for (const Decoder::Cache& cache : decoder_.source_caches) {
    caches.push_back(
        {cache.names.input, std::ranges::find(made, cache.names.output, &NamedValue::name)->value});
  }
  return caches;
}

double GenerationCheck::regret(const Generation& generation, const Tokens& tokens) {
  const std::optional<SourceEncoder>& encoder = decoder_.encoder;
  const Tokens prompt =
      encoder ? Tokens{decoder_.config.start_token.value_or(0)} : generation.tokens;
  const NamedValues sources = encoder ? source_caches(generation, *encoder) : NamedValues();
  Tokens all = prompt;
  all.append_range(tokens);
  NamedValues pasts;
  std::vector<std::string> presents;
  const auto keep = [&](const StateNames& names, DataType type, const Shape& shape) {
    pasts.push_back({names.input, make_value(type, shape)});
    presents.push_back(names.output);
  };
  for (const Decoder::Cache& cache : decoder_.caches)
    keep(cache.names, cache.type, {1, cache.heads, 0, cache.size});
  for (const auto& [names, type, shape] : decoder_.recurrent) keep(names, type, shape);

  const bool takes_prompt = signature_.input(decoder_.config.tokens).type.allows({1, 2});
  double largest = 0;
  for (std::size_t past = 0, end = takes_prompt ? prompt.size() : 1; end < all.size();
       past = end++) {
    NamedValues inputs =
        decoder_inputs(signature_, decoder_, std::span(all).subspan(past, end - past),
                       static_cast<std::int64_t>(past), generation.tokens.size());
    inputs.append_range(pasts);
    inputs.append_range(sources);
    const NamedValues outputs = unsplit_.at(Phase::decoder).run(std::move(inputs));
    const auto output = [&](const std::string& name) {
      return std::ranges::find(outputs, name, &NamedValue::name)->value;
    };
    for (std::size_t i = 0; i < pasts.size(); ++i) pasts[i].value = output(presents[i]);
    if (end < prompt.size()) continue;

    const Value logits = output(decoder_.config.logits);
    const std::size_t bytes = tensor_bytes(logits.type, logits.shape.back());
    const std::vector<float> last =
        to_floats(logits.type, logits.bytes.slice(logits.bytes.size() - bytes, bytes));
    const auto best = std::ranges::max_element(last);
    const double shortfall = *best - last.at(all[end]);
    if (!(shortfall <= allowed_)) {
      fail(ErrorKind::failed,
           "new token {} is {}, and the unsplit model's is {}, whose logit is higher by {:.3g}; "
           "rounding explains {} at most",
           end - prompt.size(), all[end], best - last.begin(), shortfall, allowed_);
    }
    largest = std::max(largest, shortfall);
  }
  return largest;
}

}  // namespace stagepipe

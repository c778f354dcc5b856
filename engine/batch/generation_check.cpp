#include "engine/batch/generation_check.h"

#include <algorithm>

#include "base/error.h"
#include "graph/passes/last_logits.h"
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
  for (const auto& [name, type] : declared_inputs(model.proto.graph()))
    signature_.inputs.push_back({.name = name, .type = type});
  unsplit_ = std::make_unique<UnsplitModel>(model);
}

double GenerationCheck::regret(const Tokens& prompt, const Tokens& tokens) {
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
                       static_cast<std::int64_t>(past));
    inputs.append_range(pasts);
    const NamedValues outputs = unsplit_->run(std::move(inputs));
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

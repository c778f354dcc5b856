#include "partitioner/planning/draft.h"

#include "base/printable.h"
#include "partitioner/planning/decoder_sizes.h"

namespace stagepipe {

std::shared_ptr<SizedModel> open_draft(const Workload& decoder, const PlanChoices& choices) try {
  PlanChoices own = *choices.draft;
  own.operators = choices.operators;
  own.is_draft = true;
  own.state = {.may_generate = true, .max_sequences = decoder.decoding.max_rows};
  // Past its own positions, the model goes on without it.
  if (own.config.position_count > decoder.capacity.max_context)
    own.state.max_context = decoder.capacity.max_context;
  own.state.cache_is_fp16 = choices.state.cache_is_fp16;
  PreparedModel prepared = prepare_for(own);
  if (!prepared.decoding.is_packed) {
    fail(ErrorKind::invalid, "{} must be a decoder that can be packed{}", quote(own.model.string()),
         prepared.kind == ModelKind::decoder ? ", and " + prepared.decoding.why_plain : "");
  }
  if (!prepared.decoding.decoder.can_speculate()) {
    fail(ErrorKind::invalid,
         "{} has recurrent state or an encoder, and so cannot guess; take a plain decoder, or "
         "--draft ngram",
         quote(own.model.string()));
  }
  const std::int64_t vocabulary = prepared.decoding.decoder.vocabulary;
  if (!choices.draft_has_same_tokenizer && vocabulary != decoder.decoding.decoder.vocabulary) {
    fail(ErrorKind::invalid,
         "{} has a vocabulary of {} tokens, and the model one of {}; take a small model of the "
         "same family, or --draft ngram",
         quote(own.model.string()), vocabulary, decoder.decoding.decoder.vocabulary);
  }
  return std::make_shared<SizedModel>(std::move(prepared), own);
} catch (const Error& error) {
  throw error.at("--draft");
}

void attach_draft(SizedModel& model, std::shared_ptr<SizedModel> draft) {
  if (!draft) return;
  const auto one_token = [](const SizedModel& each) {
    return decoding_nanoseconds(each, 0, each.graph.nodes().size(), 1, 1);
  };
  Speculation& speculation = model.workload.decoding.speculation;
  speculation.drafter = Speculation::Drafter::model;
  speculation.draft_cost = one_token(*draft) / one_token(model);
  speculation.draft_context = draft->workload.capacity.max_context;
  speculation.draft_tokens = draft->workload.decoding.max_tokens;
  model.draft = std::move(draft);
}

Costs::HeldWeight draft_memory(const SizedModel& model) {
  const SizedModel& draft = *model.draft;
  const StageTotals all = StageTotals::over(draft.costs, 0, draft.costs.nodes.size());
  const std::uint64_t cache_bytes = all.state_bytes /
                                    blocks_for(draft.workload.capacity.cache_tokens) *
                                    blocks_for(model.workload.capacity.cache_tokens);
  return {.weight_bytes = all.weight_bytes,
          .held_bytes = all.held_bytes - all.state_bytes + cache_bytes + all.end * bytes_per_node,
          .state_bytes = cache_bytes};
}

void add_draft_costs(const SizedModel& model, Costs& costs) {
  const StageTotals all = StageTotals::over(model.draft->costs, 0, model.draft->costs.nodes.size());
  for (std::vector<Costs::Node>* nodes : {&costs.nodes, &costs.device_nodes}) {
    if (nodes->empty()) continue;
    Costs::Node& last = nodes->back();
    last.held_weights.push_back(draft_memory(model));
    last.live_bytes = std::max(last.live_bytes, all.live_bytes);
    last.load_bytes = std::max(last.load_bytes, all.load_bytes);
  }
}

}  // namespace stagepipe

#include "worker/drafter.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/kinds/packed.h"
#include "runtime/state/sampling.h"

namespace stagepipe {

Drafter::Drafter(const proto::Load::DraftModel& model, const std::shared_ptr<Pool>& pool,
                 const ProgramRunner::Options& options)
    : runner_(model.program(), pool, options),
      logits_{model.logits()},
      vocabulary_(model.vocabulary()) {
  const std::vector<ValueInfo> types = packed_input_types();
  for (const proto::Binding& input : model.inputs()) {
    signature_.inputs.push_back({input.name(), ValueId{input.id()},
                                 std::ranges::find(types, input.name(), &ValueInfo::name)->type});
  }
}

void Drafter::guess(proto::FrameMetadata& metadata, const std::stop_token& stop) {
  std::vector<proto::Draft*> open(metadata.mutable_drafts()->pointer_begin(),
                                  metadata.mutable_drafts()->pointer_end());
  while (!open.empty()) {
    std::vector<PackedRun> runs;
    std::vector<const proto::Sampling*> samplings;
    for (proto::Draft* draft : open) {
      // The model may have tokens that its draft lacks.
      std::ranges::replace_if(
          *draft->mutable_tokens(), [&](std::int64_t token) { return token >= vocabulary_; }, 0);
      runs.push_back({draft->tokens(), draft->past_length(), draft->prompt_length(),
                      draft->blocks(), std::min(draft->max_guesses(), 1U)});
      if (draft->max_guesses() > 0) samplings.push_back(&draft->sampling());
    }
    ValueMap values;
    for (auto& [name, value] : packed_inputs(signature_, runs))
      values.insert(signature_.input(name).id, std::move(value));
    runner_.run(values, stop);

    std::erase_if(open, [](const proto::Draft* draft) { return draft->max_guesses() == 0; });
    for (const auto [draft, guess] :
         std::views::zip(open, guess_tokens(*values.get(logits_), samplings))) {
      draft->add_guesses(guess.token);
      draft->add_confidences(guess.confidence);
      draft->set_past_length(draft->past_length() + draft->tokens_size());
      draft->mutable_tokens()->Assign(&guess.token, &guess.token + 1);
      draft->mutable_sampling()->set_position(draft->sampling().position() + 1);
      draft->mutable_sampling()->clear_allowed();  // The mask was for that token.
    }
    std::erase_if(open, [](const proto::Draft* draft) {
      return std::cmp_equal(draft->guesses_size(), draft->max_guesses()) ||
             std::reduce(draft->confidences().begin(), draft->confidences().end(), 1.0F,
                         std::multiplies()) < draft->least_confidence();
    });
  }
  for (proto::Draft& draft : *metadata.mutable_drafts()) {
    draft.clear_sampling();
    draft.clear_blocks();
  }
}

}  // namespace stagepipe

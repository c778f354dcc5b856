#include "coordinator/generation/decoder_step.h"

#include <ranges>

#include "base/correlation_id.h"
#include "graph/kinds/packed.h"

namespace stagepipe {
namespace {

proto::Draft draft_for(const GenerationScheduler::Row& row) {
  proto::Draft draft;
  draft.mutable_tokens()->Assign(row.tokens.begin(), row.tokens.end());
  draft.set_past_length(static_cast<std::uint32_t>(row.past_length));
  draft.set_prompt_length(static_cast<std::uint32_t>(row.prompt_length));
  draft.mutable_blocks()->Assign(row.blocks.begin(), row.blocks.end());
  if (!row.samplings.empty()) *draft.mutable_sampling() = row.samplings.front();
  draft.set_max_guesses(static_cast<std::uint32_t>(row.max_guesses));
  draft.set_least_confidence(static_cast<float>(row.least_confidence));
  return draft;
}

}  // namespace

Request make_decoder_request(const Signature& signature, const Decoding& decoding,
                             const GenerationScheduler::Microbatch& microbatch,
                             const Value& source) {
  const GenerationScheduler::Row& first = microbatch.rows.front();
  Request request{.label = fmt::format("generation {}", std::to_underlying(first.id))};
  request.metadata.set_replica(microbatch.replica);
  request.metadata.set_epoch(microbatch.epoch);
  request.metadata.set_sequence_count(static_cast<std::uint32_t>(microbatch.rows.size()));
  request.metadata.set_phase(std::to_underlying(microbatch.phase));
  if (microbatch.is_draft) {
    for (const GenerationScheduler::Row& row : microbatch.rows)
      *request.metadata.add_drafts() = draft_for(row);
    return request;
  }
  std::vector<PackedRun> runs;
  for (const GenerationScheduler::Row& row : microbatch.rows) {
    runs.push_back({row.tokens, row.past_length, row.prompt_length, row.blocks,
                    row.samplings.size(), row.places});
    request.metadata.mutable_samplings()->Add(row.samplings.begin(), row.samplings.end());
    request.metadata.set_guess_count(
        request.metadata.guess_count() +
        static_cast<std::uint32_t>(std::min(row.guesses.size(), row.tokens.size())));
  }

  NamedValues inputs;
  const std::optional<SourceEncoder>& encoder = decoding.decoder.encoder;
  if (encoder && microbatch.phase == Phase::encoder) {
    inputs = encoder->inputs(source);
  } else if (microbatch.phase == Phase::cross) {
    const auto blocks = first.places.source_blocks | std::ranges::to<Tokens>();
    inputs.push_back({SourceEncoder::encoded, source});
    if (decoding.is_packed)
      inputs.push_back(
          {SourceEncoder::blocks, from_integers(DataType::int32, {std::ssize(blocks)}, blocks)});
  } else if (decoding.is_packed) {
    inputs = packed_inputs(signature, runs);
  } else {
    inputs =
        decoder_inputs(signature, decoding.decoder, first.tokens,
                       static_cast<std::int64_t>(first.past_length), first.places.source_length);
  }
  if (!decoding.is_packed && microbatch.phase != Phase::encoder) {
    proto::SequenceStep& step = *request.metadata.mutable_step();
    step.set_sequence(CorrelationId(std::to_underlying(first.id)).saved());
    step.set_incarnation(first.incarnation);
    step.set_start(encoder ? microbatch.phase == Phase::cross : first.past_length == 0);
    step.set_past_length(static_cast<std::uint32_t>(first.past_length));
    step.set_token_count(static_cast<std::uint32_t>(first.tokens.size()));
  }
  for (auto& [name, value] : inputs)
    request.inputs.push_back({signature.input(name).id, std::move(value)});
  return request;
}

}  // namespace stagepipe

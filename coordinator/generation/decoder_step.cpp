#include "coordinator/generation/decoder_step.h"

#include "base/correlation_id.h"
#include "graph/kinds/packed.h"

namespace stagepipe {

Request make_decoder_request(const Signature& signature, const Decoding& decoding,
                             const GenerationScheduler::Microbatch& microbatch) {
  const GenerationScheduler::Row& first = microbatch.rows.front();
  Request request{.label = fmt::format("generation {}", std::to_underlying(first.id))};
  request.metadata.set_replica(microbatch.replica);
  request.metadata.set_epoch(microbatch.epoch);
  request.metadata.set_sequence_count(static_cast<std::uint32_t>(microbatch.rows.size()));
  std::vector<PackedRun> runs;
  for (const GenerationScheduler::Row& row : microbatch.rows) {
    runs.push_back(
        {row.tokens, row.past_length, row.prompt_length, row.blocks, row.sampling.has_value()});
    if (row.sampling) *request.metadata.add_samplings() = *row.sampling;
  }

  NamedValues inputs;
  if (decoding.is_packed) {
    inputs = packed_inputs(signature, runs);
  } else {
    inputs = decoder_inputs(signature, decoding.decoder, first.tokens,
                            static_cast<std::int64_t>(first.past_length));
    proto::SequenceStep& step = *request.metadata.mutable_step();
    step.set_sequence(CorrelationId(std::to_underlying(first.id)).saved());
    step.set_incarnation(first.incarnation);
    step.set_start(first.past_length == 0);
    step.set_past_length(static_cast<std::uint32_t>(first.past_length));
    step.set_token_count(static_cast<std::uint32_t>(first.tokens.size()));
  }
  for (auto& [name, value] : inputs)
    request.inputs.push_back({signature.input(name).id, std::move(value)});
  return request;
}

}  // namespace stagepipe

#include "coordinator/generation/decoder_step.h"

#include "base/correlation_id.h"

namespace stagepipe {

Request make_decoder_request(const Signature& signature,
                             const GenerationScheduler::Microbatch& step) {
  using Row = GenerationScheduler::Row;
  Request request{.label = fmt::format("generation {}", std::to_underlying(step.rows.front().id))};
  const auto add = [&](std::string_view name, std::size_t width, const auto& element_at) {
    const auto port = std::ranges::find(signature.inputs, name, &Signature::Port::name);
    if (port == signature.inputs.end()) return;
    const Value value =
        make_value(port->type.element, {std::ssize(step.rows), static_cast<std::int64_t>(width)});
    visit_element(value.type, [&]<class Element>() {
      for (std::size_t i = 0; i < step.rows.size() * width; ++i)
        value.bytes.as<Element>()[i] =
            static_cast<Element>(static_cast<double>(element_at(step.rows[i / width], i % width)));
    });
    request.inputs.push_back({port->id, value});
  };
  const std::size_t tokens = step.width();
  const std::size_t past = std::ranges::max_element(step.rows, {}, &Row::past_length)->past_length;
  // A shorter row is padded on the left with its first token, which its mask hides.
  const auto own = [&](const Row& row, std::size_t i) {
    return std::max(i + row.tokens.size(), tokens) - tokens;
  };
  add("input_ids", tokens, [&](const Row& row, std::size_t i) { return row.tokens[own(row, i)]; });
  add("position_ids", tokens,
      [&](const Row& row, std::size_t i) { return row.past_length + own(row, i); });
  add("attention_mask", past + tokens, [&](const Row& row, std::size_t i) {
    return i + row.past_length + row.tokens.size() >= past + tokens ? 1 : 0;
  });

  request.itinerary.set_replica(step.replica);
  for (const Row& row : step.rows) {
    proto::SequenceStep& entry = *request.itinerary.add_steps();
    entry.set_sequence(CorrelationId(std::to_underlying(row.id)).saved());
    entry.set_incarnation(row.incarnation);
    entry.set_start(row.past_length == 0);
    entry.set_past_length(static_cast<std::uint32_t>(row.past_length));
    entry.set_token_count(static_cast<std::uint32_t>(row.tokens.size()));
    if (row.sampling) *entry.mutable_sampling() = *row.sampling;
  }
  return request;
}

}  // namespace stagepipe

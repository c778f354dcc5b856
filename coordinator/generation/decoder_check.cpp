#include "coordinator/generation/decoder_check.h"

#include <cmath>

#include <spdlog/spdlog.h>

#include "coordinator/generation/decoder_step.h"
#include "coordinator/sequences/sequences.h"

namespace stagepipe {
namespace {

using Row = GenerationScheduler::Row;
using Logits = std::vector<double>;

class Trial {
 public:
  Trial(Dispatcher& dispatcher, const Signature& signature, std::int64_t vocabulary)
      : dispatcher_(dispatcher), signature_(signature) {
    for (std::int64_t i = 0; i < 260; ++i)
      tokens_.push_back((1013 + 723 * i) % std::clamp<std::int64_t>(vocabulary, 2, 5000));
  }
  ~Trial() {
    for (const GenerationId id : ids)
      release_state(dispatcher_, CorrelationId(std::to_underlying(id)), 0, incarnation);
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  [[nodiscard]] Row row(std::size_t sequence, std::size_t past, std::size_t count = 1) const {
    return {ids.at(sequence), incarnation, past,
            std::span(tokens_).subspan(past, count) | std::ranges::to<Tokens>()};
  }

  // Each row's, at its last position.
  std::vector<Logits> run(std::vector<Row> rows) {
    Request request = make_decoder_request(signature_, {.rows = rows});
    request.itinerary.set_keeps_logits(true);
    const NumberedValues outputs = dispatcher_.run(std::move(request));
    const Value& value =
        std::ranges::find(outputs, signature_.output("logits").id, &NumberedValue::id)->value;
    if (value.shape.size() < 2 || value.shape.front() != std::ssize(rows) ||
        value.bytes.size() == 0) {
      fail(ErrorKind::node_failed, "logits has shape {}", format_shape(value.shape));
    }
    tolerance_ = element_bits(value.type) < 32 ? 2e-2 : 1e-3;
    std::vector<Logits> logits(rows.size());
    visit_element(value.type, [&]<class Element>() {
      const std::span<Element> all = value.bytes.as<Element>();
      for (std::size_t i = 0; i < logits.size(); ++i) {
        for (const Element logit :
             all.first((i + 1) * all.size() / rows.size()).last(value.shape.back()))
          logits[i].push_back(static_cast<double>(logit));
      }
    });
    return logits;
  }

  // Whether the last of `steps` gives these logits for its first row.
  bool gives(const std::vector<std::vector<Row>>& steps, const Logits& expected) {
    Logits actual;
    try {
      for (const std::vector<Row>& rows : std::span(steps).first(steps.size() - 1))
        std::ignore = dispatcher_.run(make_decoder_request(signature_, {.rows = rows}));
      actual = run(steps.back()).front();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::node_failed && error.kind() != ErrorKind::invalid) throw;
      return false;
    }
    const auto [lowest, highest] = std::ranges::minmax(expected);
    const double allowed = tolerance_ * (highest - lowest);
    return std::ranges::equal(actual, expected, [&](double one, double other) {
      return one == other || std::abs(one - other) <= allowed;
    });
  }

 private:
  // Apart from those of real generations, which count up from 1.
  static constexpr std::array ids{GenerationId{~0ULL}, GenerationId{~1ULL}};
  static constexpr std::uint64_t incarnation = 1;

  Dispatcher& dispatcher_;
  const Signature& signature_;
  Tokens tokens_;
  double tolerance_ = 0;
};

}  // namespace

void check_decoder(Dispatcher& dispatcher, const Signature& signature, std::int64_t vocabulary,
                   GenerationScheduler::Limits& limits) {
  Trial trial(dispatcher, signature, vocabulary);
  std::array<Logits, 4> after;
  for (std::size_t past = 0; past < after.size(); ++past)
    after.at(past) = trial.run({trial.row(0, past)}).front();

  if (limits.chunk_tokens > 1 && !limits.whole_prompts &&
      !trial.gives({{trial.row(1, 0, 2)}, {trial.row(1, 2, 2)}}, after[3])) {
    spdlog::warn(
        "this export is wrong for several new tokens at once, so prompts go in one token at a "
        "time");
    limits.chunk_tokens = 1;
  }
  if (limits.max_rows == 1) return;
  // A model that is not told the positions may get them slightly wrong, which only long padding
  // shows.
  const bool has_positions =
      std::ranges::contains(signature.inputs, "position_ids", &Signature::Port::name);
  const std::size_t length = std::min(
      has_positions ? 3UZ : std::min(256UZ, 32 * limits.chunk_tokens), limits.max_context - 1);
  std::vector<std::vector<Row>> padded;
  for (std::size_t past = 0; past < length; past += limits.chunk_tokens)
    padded.push_back({trial.row(0, past, std::min(limits.chunk_tokens, length - past))});
  padded.insert(padded.end(), {{trial.row(1, 0)}, {trial.row(1, 1), trial.row(0, length)}});
  if (trial.gives(padded, after[1])) {
    // No token is visible to the padding before a prompt, which gives NaN in some exports.
    limits.can_pad_prompts =
        has_positions && !limits.whole_prompts && limits.chunk_tokens >= 8 &&
        trial.gives({{trial.row(1, 0, 2), trial.row(0, 0, 4)}, {trial.row(1, 2), trial.row(0, 4)}},
                    after[2]);
    return;
  }
  limits.can_pad = false;
  if (!trial.gives({{trial.row(0, 0)}, {trial.row(1, 0)}, {trial.row(1, 1), trial.row(0, 1)}},
                   after[1]))
    limits.max_rows = 1;
  spdlog::warn("padding changes this export's answers, so {}",
               limits.max_rows == 1 ? "sequences do not share microbatches"
                                    : "only sequences of equal length share a microbatch");
}

}  // namespace stagepipe

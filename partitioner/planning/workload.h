#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "graph/kinds/decoder.h"
#include "graph/kinds/model_kind.h"

namespace stagepipe {

// What guesses a packed decoder's next tokens, so that it can check several at once.
struct Speculation {
  enum class Drafter : std::uint8_t { none, ngram, model };

  Drafter drafter = Drafter::none;
  std::uint32_t spare_rows = 0;  // Of logits in a microbatch, beyond `max_rows`.
  // Where one token alone takes 1: each further token of a microbatch, and a step of the draft.
  double token_cost = 0.2;
  double draft_cost = 0.1;
  // The draft model's limits.
  std::uint32_t draft_context = 0;
  std::uint32_t draft_tokens = 0;
};

// What a packed decoder keeps beside the keys and values of its whole context.
struct CacheNeeds {
  std::size_t window = 0;  // The widest of its layers' windows, if they give their old blocks back.
  bool has_state = false;
  std::optional<SourceEncoder> encoder;
};

// How a decoder generates.
struct Decoding {
  Decoder decoder;
  bool is_packed = false;
  std::string why_plain;
  Signature exported;                        // Of one that only generates, as its files have it.
  std::optional<std::size_t> rotary_switch;  // See PackedDecoder.
  // In one microbatch: the sampled sequences, and all tokens.
  std::uint32_t max_rows = 1;
  std::uint32_t max_tokens = 1;
  bool takes_one_token = false;  // Its graph is not for whole prompts.
  bool is_on_devices = false;    // Then many tokens take hardly longer than one.
  double position_cost = 0;      // See GenerationScheduler::Limits.
  Speculation speculation;
  CacheNeeds needs;

  [[nodiscard]] bool only_generates() const { return is_packed || decoder.encoder; }
};

// What each replica holds state for.
struct Capacity {
  std::uint32_t max_sequences = 0;
  std::uint32_t max_context = 0;
  std::uint64_t cache_tokens = 0;  // A decoder's.

  bool operator==(const Capacity&) const = default;
};

// What the coordinator must know of a model to take requests for it.
struct Workload {
  ModelKind kind = ModelKind::stateless;
  InputShapes request_shapes;  // Of a typical request.
  std::uint32_t max_batch = 0;
  bool quantises_at_run_time = false;  // Then a row's answer depends on the rows beside it.
  Capacity capacity;
  Decoding decoding;  // For a decoder.
};

}  // namespace stagepipe

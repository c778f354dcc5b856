#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stagepipe/value.h"

namespace stagepipe {

using Tokens = std::vector<std::int64_t>;

// How each token is picked. The bias and the penalties come first, then the rest in this order.
struct Sampling {
  double temperature = 0;   // 0: the likeliest token.
  std::uint32_t top_k = 0;  // 0: no limit.
  double top_p = 1;
  double min_p = 0;                   // As a share of the likeliest token's probability.
  std::optional<std::uint64_t> seed;  // By default, a random one.
  std::map<std::int64_t, double> logit_bias;
  double repetition_penalty = 1;  // Divides the logits of the prompt's tokens and the new ones.
  double presence_penalty = 0;    // Comes off a new token's logit once,
  double frequency_penalty = 0;   // and this for each time.
};

// Narrows the choice of each token, as a grammar does. Its calls come one at a time, on any thread.
// Other generations wait for them, until an `allowed` computes for over 5 ms; the next ones are
// then made beside their work. An exception fails this generation.
class TokenFilter {
 public:
  TokenFilter() = default;
  virtual ~TokenFilter() = default;
  TokenFilter(const TokenFilter&) = delete;
  TokenFilter& operator=(const TokenFilter&) = delete;

  virtual void accept(std::int64_t token) = 0;

  // Bit `t % 8` of byte `t / 8` allows token `t` next. Empty: all are allowed.
  [[nodiscard]] virtual std::string allowed() = 0;

  // One that goes on from here by itself, to try a draft's guesses on. It may be given a token that
  // it does not allow, and then may throw.
  [[nodiscard]] virtual std::shared_ptr<TokenFilter> copy() const = 0;
};

struct Generation {
  Tokens tokens;  // Of an encoder-decoder, they are the encoder's.
  std::size_t max_tokens = 128;
  Sampling sampling;
  Tokens stop_tokens;
  // Cached prefixes are shared among calls with the same key and salt. With none, nothing is.
  std::optional<std::string> cache_salt = "";
  std::optional<std::uint32_t> top_logprobs;  // See NewToken. 20 at most.
  std::shared_ptr<TokenFilter> filter;
  // For an encoder-decoder.
  Value features;       // FP32, with a batch of 1, if its encoder takes those in place of tokens.
  Tokens start_tokens;  // What its decoder goes on from. By default, decoder_start_token_id.
};

enum class Finish : std::uint8_t { not_yet, length, stop };

// By the model's own logits, before any bias, penalty or temperature.
struct Logprob {
  std::int64_t token = 0;
  float value = 0;
};

struct NewToken {
  std::int64_t token = 0;
  Finish finish = Finish::not_yet;
  std::size_t cached_tokens = 0;  // Of the prompt, what the prefix cache had.
  std::int64_t queue_ns = 0;      // How long the generation waited for its place.
  std::vector<Logprob> logprobs;  // With `top_logprobs`: its own, then that many of the likeliest.
};

}  // namespace stagepipe

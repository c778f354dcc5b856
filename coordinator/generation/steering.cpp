#include "coordinator/generation/steering.h"

#include <random>

#include "base/clock.h"
#include "base/error.h"

namespace stagepipe {
namespace {

Steering::Mask make_mask(TokenFilter& filter) {
  constexpr std::int64_t slow_ns = 5'000'000;
  const std::int64_t start = thread_nanoseconds();
  std::string bits = filter.allowed();
  return {std::move(bits), thread_nanoseconds() - start > slow_ns};
}

}  // namespace

Steering::Steering(const Generation& generation)
    : sampling_(generation.sampling), filter_(generation.filter) {
  if (sampling_.repetition_penalty != 1) seen_.insert_range(generation.tokens);
}

void Steering::accept(std::int64_t token) {
  if (sampling_.repetition_penalty != 1) seen_.insert(token);
  if (sampling_.presence_penalty != 0 || sampling_.frequency_penalty != 0) {
    sampling_.logit_bias[token] -=
        sampling_.frequency_penalty + (made_.insert(token).second ? sampling_.presence_penalty : 0);
  }
  mask_.reset();
  if (filter_) filter_->accept(token);
}

std::function<Steering::Mask()> Steering::mask_maker() const {
  return [filter = filter_] { return make_mask(*filter); };
}

void Steering::keep(Mask mask) {
  constexpr int quick_masks_to_recover = 32;
  slow_for_ = mask.was_slow ? quick_masks_to_recover : std::max(slow_for_ - 1, 0);
  mask_ = std::move(mask.bits);
}

void Steering::add_to(std::span<proto::Sampling> samplings, std::span<const std::int64_t> guesses) {
  if (samplings.size() > guesses.size()) {
    describe(samplings.front());
    samplings = samplings.subspan(1);
  }
  if (samplings.empty()) return;
  Steering ahead = *this;
  if (filter_) ahead.filter_ = filter_->copy();
  try {
    for (; !guesses.empty() && !ahead.is_slow(); guesses = guesses.subspan(1)) {
      ahead.accept(guesses.front());
      if (samplings.size() < guesses.size()) continue;
      ahead.describe(samplings.front());
      samplings = samplings.subspan(1);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it refuses that guess.
  }
  for (proto::Sampling& sampling : samplings) sampling.set_allowed(std::string(1, '\0'));
  slow_for_ = std::max(slow_for_, ahead.slow_for_);
}

void Steering::describe(proto::Sampling& sampling) {
  for (const std::int64_t token : seen_)
    sampling.add_seen_tokens(static_cast<std::uint32_t>(token));
  for (const auto& [token, bias] : sampling_.logit_bias) {
    sampling.add_biased_tokens(static_cast<std::uint32_t>(token));
    sampling.add_biases(static_cast<float>(bias));
  }
  if (filter_ && !mask_) keep(make_mask(*filter_));
  if (mask_) sampling.set_allowed(*mask_);
}

void check_sampling(const Generation& generation, std::int64_t vocabulary) {
  const auto check = [](std::string_view name, auto value, double lowest, double highest) {
    if (const auto number = static_cast<double>(value); number >= lowest && number <= highest)
      return;
    fail(ErrorKind::invalid, "{} must be from {} to {}, not {}", name, lowest, highest, value);
  };
  const Sampling& sampling = generation.sampling;
  check("max_tokens", generation.max_tokens, 1, 4294967295);
  check("temperature", sampling.temperature, 0, 1e6);
  check("top_p", sampling.top_p, 0, 1);
  check("min_p", sampling.min_p, 0, 1);
  check("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  check("presence_penalty", sampling.presence_penalty, -2, 2);
  check("frequency_penalty", sampling.frequency_penalty, -2, 2);
  check("top_logprobs", generation.top_logprobs.value_or(0), 0, 20);
  check("the number of stop_token_ids", generation.stop_tokens.size(), 0, 1024);
  check("the size of logit_bias", sampling.logit_bias.size(), 0, 16384);
  for (const auto& [token, bias] : sampling.logit_bias) {
    check("a token in logit_bias", token, 0,
          vocabulary > 0 ? static_cast<double>(vocabulary - 1) : 2147483647);
    check("a value in logit_bias", bias, -100, 100);
  }
}

proto::Sampling fixed_sampling(const Generation& generation) {
  const Sampling& given = generation.sampling;
  proto::Sampling sampling;
  sampling.set_temperature(given.temperature);
  sampling.set_top_k(given.top_k);
  sampling.set_top_p(given.top_p);
  sampling.set_min_p(given.min_p);
  sampling.set_seed(given.seed ? *given.seed : std::random_device()());
  sampling.set_repetition_penalty(given.repetition_penalty);
  if (generation.top_logprobs) sampling.set_top_logprobs(*generation.top_logprobs);
  return sampling;
}

}  // namespace stagepipe

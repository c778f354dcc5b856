#include "runtime/state/sampling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <ranges>

#include "base/error.h"

namespace stagepipe {
namespace {

struct Candidate {
  float weight = 0;
  std::int32_t token = 0;
};

bool is_likelier(const Candidate& one, const Candidate& other) {
  return one.weight != other.weight ? one.weight > other.weight : one.token < other.token;
}

// NaN if any is. Eight lanes at a time, where a plain loop would wait for each comparison.
float find_largest(std::span<const float> scores) {
  using Lanes [[gnu::vector_size(16)]] = float;
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  std::array<Lanes, 2> tops{lowest - Lanes{}, lowest - Lanes{}};
  decltype(tops[0] < tops[1]) unordered{};
  for (; scores.size() >= 8; scores = scores.subspan(8)) {
    std::array<Lanes, 2> next{};
    std::memcpy(next.data(), scores.data(), sizeof next);
    for (std::size_t i = 0; i < next.size(); ++i) {
      unordered |= ~(next[i] >= lowest);
      tops[i] = next[i] > tops[i] ? next[i] : tops[i];
    }
  }
  float largest = lowest;
  const auto take = [&](float score) {
    if (score > largest || std::isnan(score)) largest = score;
  };
  std::ranges::for_each(scores, take);
  for (int lane = 0; lane < 4; ++lane)
    take(unordered[lane] != 0 ? NAN : std::max<float>(tops[0][lane], tops[1][lane]));
  return largest;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The first at which the weights so far pass `weight`, or else the last.
std::size_t index_past(const std::vector<Candidate>& candidates, double weight) {
  std::size_t index = 0;
  while (index + 1 < candidates.size() && (weight -= candidates[index].weight) > 0) ++index;
  return index;
}

// SplitMix64's finaliser.
std::uint64_t scrambled(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xBF58'476D'1CE4'E5B9;
  bits = (bits ^ (bits >> 27U)) * 0x94D0'49BB'1331'11EB;
  return bits ^ (bits >> 31U);
}

// Each token waits for an exponential time of its own, over its weight, and the first wins. So two
// models with like weights mostly pick alike from one seed, which a draft model needs.
std::int64_t run_race(const std::vector<Candidate>& candidates, const proto::Sampling& sampling) {
  constexpr std::uint64_t stride = 0x9E37'79B9'7F4A'7C15;
  const std::uint64_t key = scrambled(scrambled(sampling.seed()) + stride * sampling.position());
  double soonest = std::numeric_limits<double>::infinity();
  std::int64_t winner = 0;
  for (const auto [weight, token] : candidates) {
    const double draw = static_cast<double>(scrambled(key + stride * (token + 1)) >> 11U) * 0x1p-53;
    if (draw >= soonest * weight) continue;  // Its wait is at least its draw.
    if (const double time = -std::log1p(-draw) / weight; time < soonest) {
      soonest = time;
      winner = token;
    }
  }
  return winner;
}

// The token that follows one row's `scores`. It depends on nothing but these arguments, so a
// generation that is rebuilt goes on as it would have.
std::int64_t pick_token(std::span<const float> scores, const proto::Sampling& sampling) {
  const float best = find_largest(scores);
  if (!std::isfinite(best)) return -1;
  if (sampling.temperature() == 0) return std::ranges::find(scores, best) - scores.begin();
  thread_local std::vector<Candidate> candidates;  // Kept for the same reason as in `steered`.
  candidates.clear();
  candidates.reserve(scores.size());
  for (std::int32_t token = 0; token < std::ssize(scores); ++token)
    candidates.push_back({scores[token], token});
  if (sampling.top_k() > 0 && sampling.top_k() < candidates.size()) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k(), is_likelier);
    candidates.resize(sampling.top_k());
  }
  for (Candidate& candidate : candidates) {
    candidate.weight = std::exp(
        static_cast<float>(std::max((candidate.weight - best) / sampling.temperature(), -200.0)));
  }
  std::erase_if(candidates, [](const Candidate& candidate) { return candidate.weight == 0; });
  if (sampling.top_p() < 1) {
    // Those below this could not add up to what is left out, so they need no sorting.
    const double total = total_weight(candidates);
    const double floor =
        std::min(1.0, (1 - sampling.top_p()) * total / static_cast<double>(candidates.size()));
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < floor; });
    std::ranges::sort(candidates, is_likelier);
    candidates.resize(index_past(candidates, sampling.top_p() * total) + 1);
  }
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return candidate.weight < sampling.min_p(); });
  return run_race(candidates, sampling);
}

// Lent until the next call. A list of this size is mapped afresh each time that it is allocated,
// which takes longer than filling it, so the thread keeps it.
std::span<const float> steered(std::span<const float> logits, const proto::Sampling& sampling) {
  thread_local std::vector<float> scores;
  scores.assign_range(logits);
  const auto penalty = static_cast<float>(sampling.repetition_penalty());
  for (const std::uint32_t token : sampling.seen_tokens()) {
    if (token < scores.size()) scores[token] *= scores[token] > 0 ? 1 / penalty : penalty;
  }
  for (const auto [token, bias] : std::views::zip(sampling.biased_tokens(), sampling.biases())) {
    if (token < scores.size()) scores[token] += bias;
  }
  const std::string& allowed = sampling.allowed();
  constexpr float never = -std::numeric_limits<float>::infinity();
  for (std::size_t first = 0; !allowed.empty() && first < scores.size(); first += 8) {
    const unsigned bits =
        first / 8 < allowed.size() ? static_cast<unsigned char>(allowed[first / 8]) : 0U;
    if (bits == 0 && first + 8 <= scores.size()) {
      std::fill_n(&scores[first], 8, never);
      continue;
    }
    for (unsigned banned = ~bits & 0xFFU; banned != 0; banned &= banned - 1) {
      if (const std::size_t token = first + std::countr_zero(banned); token < scores.size())
        scores[token] = never;
    }
  }
  return scores;
}

proto::Logprobs find_logprobs(std::span<const float> logits, std::int64_t picked,
                              std::size_t count) {
  proto::Logprobs logprobs;
  const float best = find_largest(logits);
  if (picked < 0 || !std::isfinite(best)) return logprobs;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - best);
  std::vector<Candidate> chosen(1 + std::min(count, logits.size()));
  const auto candidate = [&](std::int64_t token) {
    return Candidate{logits[token], static_cast<std::int32_t>(token)};
  };
  chosen.front() = candidate(picked);
  std::ranges::partial_sort_copy(
      std::views::iota(0L, std::ssize(logits)) | std::views::transform(candidate),
      chosen | std::views::drop(1), is_likelier);
  for (const auto [logit, token] : chosen) {
    logprobs.add_tokens(token);
    logprobs.add_values(static_cast<float>(logit - best - std::log(total)));
  }
  return logprobs;
}

bool is_steered(const proto::Sampling& sampling) {
  return !sampling.biases().empty() || !sampling.seen_tokens().empty() ||
         !sampling.allowed().empty();
}

// Calls `take` with the number and the scores of each of the last `rows` rows.
template <class Take>
void for_last_rows(const Value& logits, std::size_t rows, const Take& take) {
  const std::size_t row_bytes =
      logits.shape.size() < 2 ? 0 : tensor_bytes(logits.type, logits.shape.back());
  if (row_bytes == 0 || logits.bytes.size() < rows * row_bytes) {
    fail(ErrorKind::node_failed, "logits has shape {}, and not [batch, tokens, vocabulary]",
         format_shape(logits.shape));
  }
  for (std::size_t row = 0; row < rows; ++row) {
    const Buffer bytes =
        logits.bytes.slice(logits.bytes.size() - (rows - row) * row_bytes, row_bytes);
    const std::vector<float> widened =
        logits.type == DataType::fp32 ? std::vector<float>() : to_floats(logits.type, bytes);
    take(row, widened.empty() ? bytes.as<const float>() : std::span(widened));
  }
}

Guess guess_from(std::span<const float> scores, const proto::Sampling& sampling) {
  constexpr float negligible = -10;
  const std::int64_t token = pick_token(scores, sampling);
  if (token < 0) return {};
  const float best = find_largest(scores);
  float total = 0;
  for (const float score : scores) {
    if (score - best > negligible) total += std::exp(score - best);
  }
  return {token, std::exp(scores[token] - best) / total};
}

}  // namespace

Value pick_tokens(const Value& logits, proto::FrameMetadata& metadata, Pool& pool) {
  const std::size_t rows = metadata.samplings_size();
  Value tokens{
      DataType::int64, {metadata.samplings_size()}, pool.allocate(rows * sizeof(std::int64_t))};
  for_last_rows(logits, rows, [&](std::size_t row, std::span<const float> scores) {
    const proto::Sampling& sampling = metadata.samplings(static_cast<int>(row));
    const std::int64_t token = tokens.bytes.as<std::int64_t>()[row] =
        is_steered(sampling) ? pick_token(steered(scores, sampling), sampling)
                             : pick_token(scores, sampling);
    if (sampling.has_top_logprobs())
      *metadata.add_logprobs() = find_logprobs(scores, token, sampling.top_logprobs());
  });
  metadata.clear_samplings();
  return tokens;
}

std::vector<Guess> guess_tokens(const Value& logits,
                                std::span<const proto::Sampling* const> samplings) {
  std::vector<Guess> guesses;
  for_last_rows(logits, samplings.size(), [&](std::size_t row, std::span<const float> scores) {
    const proto::Sampling& sampling = *samplings[row];
    guesses.push_back(is_steered(sampling) ? guess_from(steered(scores, sampling), sampling)
                                           : guess_from(scores, sampling));
  });
  return guesses;
}

}  // namespace stagepipe

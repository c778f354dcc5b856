#include "runtime/state/sampling.h"

#include <algorithm>
#include <cmath>
#include <random>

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

// Several times faster than max_element, which loads the best so far again for each score.
std::span<const float>::iterator find_largest(std::span<const float> scores) {
  auto best = scores.begin();
  float largest = *best;
  for (auto score = best; score != scores.end(); ++score) {
    if (*score > largest) [[unlikely]]
      largest = *(best = score);
  }
  return best;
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

// The token that follows one row's `scores`. It depends on nothing but these arguments, so a
// generation that is rebuilt goes on as it would have.
std::int64_t pick_token(std::span<const float> scores, const proto::Sampling& sampling) {
  const auto best = find_largest(scores);
  if (sampling.temperature() == 0 || !std::isfinite(*best)) return best - scores.begin();

  std::vector<Candidate> candidates;
  for (std::int32_t token = 0; token < std::ssize(scores); ++token) {
    const auto weight =
        static_cast<float>(std::exp((scores[token] - *best) / sampling.temperature()));
    if (weight > 0) candidates.push_back({weight, token});
  }
  if (sampling.top_k() > 0 && sampling.top_k() < candidates.size()) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k(), is_likelier);
    candidates.resize(sampling.top_k());
  }
  if (sampling.top_p() < 1) {
    // Those below this could not add up to what is left out, so they need no sorting.
    const double total = total_weight(candidates);
    const double floor =
        std::min(1.0, (1 - sampling.top_p()) * total / static_cast<double>(candidates.size()));
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < floor; });
    std::ranges::sort(candidates, is_likelier);
    candidates.resize(index_past(candidates, sampling.top_p() * total) + 1);
  }
  std::seed_seq seeds{sampling.seed(), sampling.seed() >> 32U, std::uint64_t{sampling.position()}};
  const double draw = static_cast<double>(std::mt19937_64(seeds)() >> 11U) * 0x1p-53;
  return candidates[index_past(candidates, draw * total_weight(candidates))].token;
}

}  // namespace

Value pick_tokens(const Value& logits, const proto::Itinerary& itinerary, Pool& pool) {
  const int rows = itinerary.steps_size();
  if (logits.shape.size() < 2 || logits.shape.front() != rows || logits.bytes.size() == 0) {
    fail(ErrorKind::node_failed, "logits has shape {}, and not [batch, tokens, vocabulary]",
         format_shape(logits.shape));
  }
  const std::size_t row_bytes = logits.bytes.size() / rows;
  const std::size_t last_bytes = tensor_bytes(logits.type, logits.shape.back());
  Value tokens{DataType::int64, {rows}, pool.allocate(rows * sizeof(std::int64_t))};
  for (int row = 0; row < rows; ++row) {
    const proto::SequenceStep& step = itinerary.steps(row);
    const Buffer last = logits.bytes.slice((row + 1) * row_bytes - last_bytes, last_bytes);
    std::vector<float> widened;
    if (logits.type != DataType::fp32) {
      visit_element(logits.type, [&]<class Element>() {
        for (const Element score : last.as<const Element>())
          widened.push_back(static_cast<float>(static_cast<double>(score)));
      });
    }
    tokens.bytes.as<std::int64_t>()[row] =
        step.has_sampling()
            ? pick_token(widened.empty() ? last.as<float>() : widened, step.sampling())
            : -1;
  }
  return tokens;
}

}  // namespace stagepipe

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/recurrence.h"

// What the kernels compute, in the plainest way and in doubles.
namespace stagepipe::kernels::reference {

// As a product that may round does: each run has a scale of its own, and 8 bits.
inline std::vector<double> rounded(std::span<const float> row, std::size_t run_length) {
  std::vector<double> result;
  for (std::size_t first = 0; first < row.size(); first += run_length) {
    const auto run = row.subspan(first, std::min(run_length, row.size() - first));
    float largest = 0;
    for (const float value : run) largest = std::max(largest, std::abs(value));
    for (const float value : run)
      result.push_back(largest == 0 ? 0
                                    : std::nearbyint(value * (127 / largest)) * (largest / 127));
  }
  return result;
}

inline double dot(std::span<const double> one, std::span<const double> other) {
  double sum = 0;
  for (std::size_t i = 0; i < std::min(one.size(), other.size()); ++i) sum += one[i] * other[i];
  return sum;
}

inline std::vector<double> turned(const Attention& attention, const TokenPlace& place,
                                  const float* head) {
  std::vector<double> result(head, head + attention.form.size);
  for (std::size_t pair = 0; pair < attention.turned_pairs; ++pair) {
    const std::size_t one = attention.interleaved ? 2 * pair : pair;
    const std::size_t other = attention.interleaved ? one + 1 : pair + attention.turned_pairs;
    result[one] = head[one] * place.cosines[pair] - head[other] * place.sines[pair];
    result[other] = head[other] * place.cosines[pair] + head[one] * place.sines[pair];
  }
  return result;
}

// One head of one token, where `whole` holds just one sequence, from its start.
inline std::vector<double> attended(const Attention& whole, std::size_t token, std::size_t head) {
  const std::size_t size = whole.form.size;
  const std::size_t shared = head / (whole.heads / whole.form.heads) * size;
  const auto cached = [&](double value) {
    return whole.form.is_fp16
               ? static_cast<double>(static_cast<_Float16>(static_cast<float>(value)))
               : value;
  };
  const std::vector<double> query = turned(
      whole, whole.tokens[token], whole.queries.first + token * whole.queries.stride + head * size);
  std::vector<double> result(size);
  double total = whole.sinks != nullptr ? std::exp(whole.sinks[head]) : 0;
  for (std::size_t seen = 0; seen <= token; ++seen) {
    if (whole.window > 0 && token - seen >= whole.window) continue;
    std::vector<double> key =
        turned(whole, whole.tokens[seen], whole.keys.first + seen * whole.keys.stride + shared);
    std::ranges::transform(key, key.begin(), cached);
    double score = dot(query, key) * whole.scale;
    if (whole.softcap > 0) score = whole.softcap * std::tanh(score / whole.softcap);
    const double weight = std::exp(score);
    total += weight;
    for (std::size_t i = 0; i < size; ++i)
      result[i] += weight * cached(whole.values.first[seen * whole.values.stride + shared + i]);
  }
  for (double& element : result) element /= total;
  return result;
}

inline std::vector<double> by_delta_rule(const DeltaRule& rule, std::size_t tokens,
                                         std::vector<double> state) {
  std::vector<double> result(tokens * rule.heads * rule.value_size);
  for (std::size_t index = 0; index < result.size(); ++index) {
    const std::size_t place = index / rule.value_size;
    const std::size_t head = place % rule.heads;
    const auto of = [&](const float* rows, std::size_t heads, std::size_t i) -> double {
      return rows[(place / rule.heads * heads + head / (rule.heads / heads)) * rule.key_size + i];
    };
    const auto cell = [&](std::size_t i) -> double& {
      return state[(head * rule.key_size + i) * rule.value_size + index % rule.value_size];
    };
    double error = rule.values[index];
    for (std::size_t i = 0; i < rule.key_size; ++i)
      error -= (cell(i) *= std::exp(rule.log_decays[place])) * of(rule.keys, rule.key_heads, i);
    for (std::size_t i = 0; i < rule.key_size; ++i) {
      cell(i) += rule.rates[place] * error * of(rule.keys, rule.key_heads, i);
      result[index] += rule.scale * cell(i) * of(rule.queries, rule.query_heads, i);
    }
  }
  return result;
}

}  // namespace stagepipe::kernels::reference

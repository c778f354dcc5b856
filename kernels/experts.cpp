#include "kernels/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace stagepipe::kernels {
namespace {

struct RoutedRow {
  std::size_t row = 0;
  float weight = 0;
};

// For each expert. A logit of NaN comes first, and so spoils its own row alone.
std::vector<std::vector<RoutedRow>> route_rows(const Mixture& mixture) {
  std::vector<std::vector<RoutedRow>> routes(mixture.expert_count);
  std::vector<std::size_t> order(mixture.expert_count);
  const auto chosen = std::span(order).first(mixture.chosen);
  for (std::size_t row = 0; row < mixture.row_count; ++row) {
    const float* const logits = mixture.logits + row * mixture.expert_count;
    std::ranges::iota(order, 0);
    std::ranges::partial_sort(
        order, order.begin() + std::ssize(chosen), std::greater(), [&](std::size_t expert) {
          return std::pair(std::isnan(logits[expert]) ? INFINITY : logits[expert], expert);
        });
    float sum = 0;
    for (const std::size_t expert : chosen)
      sum += routes[expert].emplace_back(row, std::exp(logits[expert] - logits[order[0]])).weight;
    for (const std::size_t expert : chosen) routes[expert].back().weight /= sum;
  }
  return routes;
}

Product one_expert(Product all, const Mixture& mixture, std::size_t index, std::size_t row_count) {
  all.form.columns /= mixture.held;
  all.matrix += index * all.form.bytes();
  if (all.bias != nullptr) all.bias += index * all.form.columns;
  all.row_count = row_count;
  return all;
}

std::size_t product_scratch_bytes(const Mixture& mixture) {
  return std::max(one_expert(mixture.widen, mixture, 0, mixture.row_count).scratch_bytes(),
                  one_expert(mixture.narrow, mixture, 0, mixture.row_count).scratch_bytes());
}

}  // namespace

std::size_t Mixture::scratch_bytes() const {
  return product_scratch_bytes(*this) +
         row_count * (widen.form.depth + 2 * narrow.form.depth) * sizeof(float);
}

void mix_experts(const Mixture& mixture, const InstructionSet& set, const Threads& threads) {
  const std::size_t width = mixture.widen.form.depth;
  const std::size_t inner = mixture.narrow.form.depth;
  auto* const outside = reinterpret_cast<float*>(mixture.scratch + product_scratch_bytes(mixture));
  float* const inside = outside + mixture.row_count * width;
  const std::vector<std::vector<RoutedRow>> routes = route_rows(mixture);
  std::fill_n(mixture.result, mixture.row_count * width, 0.0F);

  for (std::size_t index = 0; index < mixture.held; ++index) {
    const std::vector<RoutedRow>& routed = routes[mixture.first + index];
    if (routed.empty()) continue;
    const auto apply = [&](const Product& all, const float* rows, float* result) {
      Product product = one_expert(all, mixture, index, routed.size());
      product.rows = rows;
      product.result = result;
      product.scratch = mixture.scratch;
      multiply(product, set, threads);
    };
    for (std::size_t i = 0; i < routed.size(); ++i)
      std::copy_n(mixture.rows + routed[i].row * width, width, outside + i * width);
    apply(mixture.widen, outside, inside);
    for (std::size_t i = 0; i < routed.size() * inner; ++i) {
      const float gate = std::min(inside[2 * i], mixture.limit);
      const float value = std::clamp(inside[2 * i + 1], -mixture.limit, mixture.limit);
      inside[i] = gate / (1 + std::exp(-mixture.alpha * gate)) * (value + mixture.beta);
    }
    apply(mixture.narrow, inside, outside);
    for (std::size_t i = 0; i < routed.size(); ++i) {
      float* const sums = mixture.result + routed[i].row * width;
      for (std::size_t column = 0; column < width; ++column)
        sums[column] += routed[i].weight * outside[i * width + column];
    }
  }
}

}  // namespace stagepipe::kernels

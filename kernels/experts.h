#pragma once

#include "kernels/product.h"

namespace stagepipe::kernels {

// A mixture of experts. Each row goes through those with its highest logits, and gets their results
// weighted by a softmax over just those. The sum is in the experts' order, so a row's result never
// depends on the other rows.
struct Mixture {
  // The columns are one expert's after another's, in whole panels. In `widen`, gates and values
  // take turns. Only the matrices, their biases and `may_round` count.
  Product widen;
  Product narrow;
  std::size_t first = 0;  // These have the experts from here on.
  std::size_t held = 0;
  std::size_t chosen = 0;
  // An expert computes gate × sigmoid(alpha × gate) × (value + beta), with both kept within
  // `limit`.
  float alpha = 1;
  float beta = 0;
  float limit = 0;

  std::size_t row_count = 0;
  std::size_t expert_count = 0;
  const float* rows = nullptr;    // [row_count, width]
  const float* logits = nullptr;  // [row_count, expert_count]
  float* result = nullptr;        // [row_count, width]
  std::byte* scratch = nullptr;

  [[nodiscard]] std::size_t scratch_bytes() const;
};

void mix_experts(const Mixture& mixture, const InstructionSet& set, const Threads& threads);

}  // namespace stagepipe::kernels

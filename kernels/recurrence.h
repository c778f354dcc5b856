#pragma once

#include <cstddef>
#include <span>

#include "kernels/threads.h"

// Layers that keep a state of a fixed size for each sequence. Both go token by token, so a result
// does not depend on how a sequence is cut into runs.
namespace stagepipe::kernels {

struct InstructionSet;

// Some tokens of one sequence, and where its state lies before and after them. The two may be the
// same.
struct StateRun {
  std::size_t begin = 0;
  std::size_t end = 0;
  const float* before = nullptr;
  float* after = nullptr;
};

// Of each channel by itself, over a token and those before it. The state is the last `taps` - 1
// rows.
struct Convolution {
  std::size_t channels = 0;
  std::size_t taps = 0;
  const float* weights = nullptr;  // [taps, channels]
  const float* bias = nullptr;     // May be null.
  const float* rows = nullptr;     // [tokens, channels], as is the result.
  float* result = nullptr;
};

// Linear attention by the gated delta rule. The state is [heads, key_size, value_size]. Heads that
// are neighbours share a query's or a key's, if those are fewer.
struct DeltaRule {
  std::size_t heads = 0;
  std::size_t query_heads = 0;
  std::size_t key_heads = 0;
  std::size_t key_size = 0;
  std::size_t value_size = 0;
  float scale = 1;
  const float* queries = nullptr;  // Each is [tokens, its heads, its size].
  const float* keys = nullptr;
  const float* values = nullptr;
  const float* log_decays = nullptr;  // These two are [tokens, heads].
  const float* rates = nullptr;
  float* result = nullptr;
};

void convolve(const Convolution& convolution, std::span<const StateRun> runs,
              const Threads& threads);
void apply_delta_rule(const DeltaRule& rule, std::span<const StateRun> runs,
                      const InstructionSet& set, const Threads& threads);

}  // namespace stagepipe::kernels

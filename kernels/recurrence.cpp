#include "kernels/recurrence.h"

#include <cstring>

#include "kernels/instruction_set.h"

namespace stagepipe::kernels {
namespace {

void convolve_run(const Convolution& convolution, const StateRun& run) {
  const std::size_t channels = convolution.channels;
  const std::size_t kept = convolution.taps - 1;
  // The state's rows, and then the run's.
  const auto row = [&](std::size_t index) {
    return index < kept ? run.before + index * channels
                        : convolution.rows + (run.begin + index - kept) * channels;
  };
  const std::size_t count = run.end - run.begin;
  for (std::size_t token = 0; token < count; ++token) {
    float* __restrict sums = convolution.result + (run.begin + token) * channels;
    for (std::size_t i = 0; i < channels; ++i)
      sums[i] = convolution.bias != nullptr ? convolution.bias[i] : 0;
    for (std::size_t tap = 0; tap <= kept; ++tap) {
      const float* inputs = row(token + tap);
      const float* weights = convolution.weights + tap * channels;
      for (std::size_t i = 0; i < channels; ++i) sums[i] += weights[i] * inputs[i];
    }
  }
  for (std::size_t index = 0; index < kept; ++index)
    std::memcpy(run.after + index * channels, row(count + index), channels * sizeof(float));
}

}  // namespace

void convolve(const Convolution& convolution, std::span<const StateRun> runs,
              const Threads& threads) {
  threads.for_each(runs.size(), [&](std::size_t run) { convolve_run(convolution, runs[run]); });
}

void apply_delta_rule(const DeltaRule& rule, std::span<const StateRun> runs,
                      const InstructionSet& set, const Threads& threads) {
  threads.for_each(runs.size() * rule.heads, [&](std::size_t task) {
    set.update_head(rule, runs[task / rule.heads], task % rule.heads);
  });
}

}  // namespace stagepipe::kernels

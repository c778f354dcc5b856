#pragma once

#include "kernels/recurrence.h"
#include "kernels/simd/vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): see vectors.h.
namespace stagepipe::kernels {

// The columns of a head's state never meet, so a few at a time go through all of a run's tokens.
template <class Cpu>
class DeltaLoops {
 public:
  static void update_head(const DeltaRule& rule, const StateRun& run, std::size_t head) {
    std::size_t column = 0;
    for (; column + 4 * lanes <= rule.value_size; column += 4 * lanes)
      update<typename Cpu::Floats, 4>(rule, run, head, column);
    for (; column + lanes <= rule.value_size; column += lanes)
      update<typename Cpu::Floats, 1>(rule, run, head, column);
    for (; column < rule.value_size; ++column) update<float, 1>(rule, run, head, column);
  }

 private:
  static constexpr std::size_t lanes = Cpu::lanes;

  template <class Vector, std::size_t Count>
  static void update(const DeltaRule& rule, const StateRun& run, std::size_t head,
                     std::size_t column) {
    constexpr std::size_t width = __is_same(Vector, float) ? 1 : lanes;
    const std::size_t size = rule.key_size;
    const std::size_t stride = rule.value_size;
    const float* before = run.before + head * size * stride + column;
    float* const after = run.after + head * size * stride + column;
    for (std::size_t token = run.begin; token < run.end; ++token, before = after) {
      const auto shared = [&](const float* rows, std::size_t heads) {
        return rows + (token * heads + head * heads / rule.heads) * size;
      };
      const float* query = shared(rule.queries, rule.query_heads);
      const float* key = shared(rule.keys, rule.key_heads);
      const std::size_t place = token * rule.heads + head;
      const float decay = __builtin_expf(rule.log_decays[place]);

      Vector deltas[Count] = {};
      for (std::size_t i = 0; i < size; ++i) {
        for (std::size_t v = 0; v < Count; ++v)
          deltas[v] += load<Vector>(before + i * stride + v * width) * key[i];
      }
      for (std::size_t v = 0; v < Count; ++v) {
        const auto value = load<Vector>(rule.values + place * stride + column + v * width);
        deltas[v] = (value - deltas[v] * decay) * rule.rates[place];
      }
      Vector sums[Count] = {};
      for (std::size_t i = 0; i < size; ++i) {
        for (std::size_t v = 0; v < Count; ++v) {
          const Vector next =
              load<Vector>(before + i * stride + v * width) * decay + deltas[v] * key[i];
          store(after + i * stride + v * width, next);
          sums[v] += next * query[i];
        }
      }
      for (std::size_t v = 0; v < Count; ++v)
        store(rule.result + place * stride + column + v * width, sums[v] * rule.scale);
    }
  }
};

}  // namespace stagepipe::kernels
// NOLINTEND(modernize-avoid-c-arrays)

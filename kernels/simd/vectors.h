#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>

// The loops are templates over a processor, which each source here defines:
//   Floats, Ints, Shorts  Vectors of `lanes` elements: float, int32, uint16.
//   fma, widen_fp16       What the compiler's vector types cannot say.
//   start, dot, finish    A sum of products of weights and 8-bit activations, four to a lane.
//                         `offset<Bits>` is what `dot` takes from each weight first.
//   max_rows, vectors(rows), attention_vectors
//                         The tiles that fit its registers.
//
// Each source is compiled for its own processor, and the linker keeps any one copy of an inline
// function. So they use plain arrays and builtins, and no function of the standard library.

namespace stagepipe::kernels {

template <class Vector>
[[gnu::always_inline]] inline Vector load(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
[[gnu::always_inline]] inline void store(void* destination, Vector vector) {
  __builtin_memcpy(destination, &vector, sizeof vector);
}

template <class Vector, class Element>
[[gnu::always_inline]] inline Vector splat(Element element) {
  return element - Vector{};
}

template <class Number>
[[gnu::always_inline]] inline Number lesser(Number one, Number other) {
  return other < one ? other : one;
}

template <class Number>
[[gnu::always_inline]] inline Number greater(Number one, Number other) {
  return other > one ? other : one;
}

// Adding it leaves the nearest integer in a small float's low bits.
inline constexpr float rounder = 0x1.8p23F;

// Within two units of the last place. Exactly 0 below -80, so that masked scores add nothing.
template <class Cpu>
[[gnu::always_inline]] inline Cpu::Floats exponential(typename Cpu::Floats x) {
  using Floats = Cpu::Floats;
  const auto all = [](float number) { return splat<Floats>(number); };
  x = lesser(x, all(88));
  const Floats shifted = Cpu::fma(x, all(std::numbers::log2e_v<float>), all(rounder));
  const Floats twos = shifted - rounder;
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, the first with an exact product.
  const Floats rest = Cpu::fma(twos, all(-0x1.7f7d1cp-20F), Cpu::fma(twos, all(-0x1.62e4p-1F), x));
  Floats series = Cpu::fma(all(1.0F / 720), rest, all(1.0F / 120));
  series = Cpu::fma(series, rest, all(1.0F / 24));
  series = Cpu::fma(series, rest, all(1.0F / 6));
  series = Cpu::fma(series, rest, all(0.5F));
  series = Cpu::fma(series, rest, all(1));
  series = Cpu::fma(series, rest, all(1));
  const auto power =
      __builtin_bit_cast(Floats, (__builtin_bit_cast(typename Cpu::Ints, shifted) + 127) << 23);
  return x < -80 ? Floats{} : series * power;
}

// Calls `work.operator()<count>()`, for a `count` from 1 to `Max`.
template <std::size_t Max, class Work>
[[gnu::always_inline]] inline void with_constant(std::size_t count, const Work& work) {
  if constexpr (Max > 1) {
    if (count < Max) return with_constant<Max - 1>(count, work);
  }
  work.template operator()<Max>();
}

}  // namespace stagepipe::kernels

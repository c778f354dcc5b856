#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/simd/loops.h"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace stagepipe::kernels {
namespace {

struct Avx2 {
  using Floats [[gnu::vector_size(32)]] = float;
  using Ints [[gnu::vector_size(32)]] = std::int32_t;
  using Shorts = __m128i;

  static constexpr std::size_t lanes = 8;
  static constexpr std::size_t max_rows = 4;
  static constexpr std::size_t vectors(std::size_t rows) { return rows == 1 ? 4 : 2; }
  static constexpr std::size_t attention_vectors = 2;
  // Two products of 8-bit weights fit 16 bits only if the weights are signed.
  template <int Bits>
  static constexpr int offset = Bits == 8 ? 128 : 0;

  static Floats fma(Floats one, Floats other, Floats sum) {
    return _mm256_fmadd_ps(one, other, sum);
  }
  static Ints widen(Shorts shorts) { return Ints(_mm256_cvtepu16_epi32(shorts)); }
  static Floats widen_fp16(Shorts halves) { return _mm256_cvtph_ps(halves); }

  // With 4 bits, half a run's products fit 16 bits, so they are widened only at its end.
  template <int Bits>
  static Ints start(Ints correction) {
    return Bits == 4 ? Ints{} : correction;
  }
  template <int Bits>
  static Ints dot(Ints sum, Ints weights, Ints four) {
    if constexpr (Bits == 4) {
      sum = Ints(
          _mm256_add_epi16(__m256i(sum), _mm256_maddubs_epi16(__m256i(weights), __m256i(four))));
    } else {
      const __m256i centred = _mm256_xor_si256(__m256i(weights), _mm256_set1_epi8(-128));
      sum += add_pairs(
          _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(__m256i(four), centred)));
    }
    // Or the compiler makes all the products first, and runs out of registers.
    asm volatile("" : "+x"(sum));  // NOLINT(*-no-assembler)
    return sum;
  }
  template <int Bits>
  static Ints finish(Ints sum, Ints correction) {
    return Bits == 4 ? add_pairs(__m256i(sum)) + correction : sum;
  }

  static Ints add_pairs(__m256i shorts) {
    return Ints(_mm256_madd_epi16(shorts, _mm256_set1_epi16(1)));
  }
};

}  // namespace

constinit const InstructionSet avx2_set = loops_for<Avx2>("avx2");

}  // namespace stagepipe::kernels
// NOLINTEND(portability-simd-intrinsics)

#endif

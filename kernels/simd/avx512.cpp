#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/simd/loops.h"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace stagepipe::kernels {
namespace {

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  using Ints [[gnu::vector_size(64)]] = std::int32_t;
  using Shorts = __m256i;

  static constexpr std::size_t lanes = 16;
  static constexpr std::size_t max_rows = 8;
  static constexpr std::size_t vectors(std::size_t /*rows*/) { return 2; }
  static constexpr std::size_t attention_vectors = 4;
  template <int Bits>
  static constexpr int offset = 0;

  static Floats fma(Floats one, Floats other, Floats sum) {
    return _mm512_fmadd_ps(one, other, sum);
  }
  static Ints widen(Shorts shorts) { return Ints(_mm512_maskz_cvtepu16_epi32(0xFFFF, shorts)); }
  static Floats widen_fp16(Shorts halves) { return _mm512_maskz_cvtph_ps(0xFFFF, halves); }

  template <int Bits>
  static Ints start(Ints correction) {
    return correction;
  }
  // With the intrinsic, the compiler copies each sum between registers.
  template <int Bits>
  static Ints dot(Ints sum, Ints weights, Ints four) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(four));  // NOLINT(*-no-assembler)
    return sum;
  }
  template <int Bits>
  static Ints finish(Ints sum, Ints /*correction*/) {
    return sum;
  }
};

}  // namespace

constinit const InstructionSet avx512_set = loops_for<Avx512>("avx512");

}  // namespace stagepipe::kernels
// NOLINTEND(portability-simd-intrinsics)

#endif

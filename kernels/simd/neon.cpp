#ifdef __aarch64__

#include <arm_neon.h>

#include "kernels/simd/loops.h"

namespace stagepipe::kernels {
namespace {

struct Neon {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = std::int32_t;
  using Shorts = uint16x4_t;

  static constexpr std::size_t lanes = 4;
  static constexpr std::size_t max_rows = 4;
  static constexpr std::size_t vectors(std::size_t rows) { return rows == 1 ? 8 : 4; }
  static constexpr std::size_t attention_vectors = 4;
  // The dot product takes signed weights.
  template <int Bits>
  static constexpr int offset = Bits == 8 ? 128 : 0;

  static Floats fma(Floats one, Floats other, Floats sum) { return vfmaq_f32(sum, one, other); }
  static Ints widen(Shorts shorts) { return Ints(vmovl_u16(shorts)); }
  static Floats widen_fp16(Shorts halves) { return vcvt_f32_f16(vreinterpret_f16_u16(halves)); }

  template <int Bits>
  static Ints start(Ints correction) {
    return correction;
  }
  template <int Bits>
  static Ints dot(Ints sum, Ints weights, Ints four) {
    const int8x16_t centred = veorq_s8(int8x16_t(weights), vdupq_n_s8(-offset<Bits>));
    return vdotq_s32(sum, centred, int8x16_t(four));
  }
  template <int Bits>
  static Ints finish(Ints sum, Ints /*correction*/) {
    return sum;
  }
};

}  // namespace

constinit const InstructionSet neon_set = loops_for<Neon>("neon");

}  // namespace stagepipe::kernels

#endif

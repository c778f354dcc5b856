#include "kernels/simd/loops.h"

namespace stagepipe::kernels {
namespace {

// For processors with none of the other sets: only what the compiler's vector types can say.
struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = std::int32_t;
  using Shorts [[gnu::vector_size(8)]] = std::uint16_t;

  static constexpr std::size_t lanes = 4;
  static constexpr std::size_t max_rows = 1;
  static constexpr std::size_t vectors(std::size_t /*rows*/) { return 4; }
  static constexpr std::size_t attention_vectors = 1;
  template <int Bits>
  static constexpr int offset = 0;

  static Floats fma(Floats one, Floats other, Floats sum) { return one * other + sum; }
  static Ints widen(Shorts shorts) { return __builtin_convertvector(shorts, Ints); }
  // For finite numbers.
  static Floats widen_fp16(Shorts halves) {
    const Ints bits = widen(halves);
    return __builtin_bit_cast(Floats, (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * 0x1p112F;
  }

  template <int Bits>
  static Ints start(Ints correction) {
    return correction;
  }
  template <int Bits>
  static Ints dot(Ints sum, Ints weights, Ints four) {
    for (int shift = 0; shift < 32; shift += 8)
      sum += ((weights >> shift) & 0xFF) * ((four << (24 - shift)) >> 24);
    return sum;
  }
  template <int Bits>
  static Ints finish(Ints sum, Ints /*correction*/) {
    return sum;
  }
};

}  // namespace

constinit const InstructionSet portable_set = loops_for<Portable>("portable");

}  // namespace stagepipe::kernels

#include "kernels/instruction_set.h"

#include <sys/auxv.h>

namespace stagepipe::kernels {

std::vector<const InstructionSet*> usable_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4") && __builtin_cpu_supports("avx512vnni"))
    sets.push_back(&avx512_set);
  if (__builtin_cpu_supports("x86-64-v3")) sets.push_back(&avx2_set);
#elifdef __aarch64__
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back(&neon_set);
#endif
  sets.push_back(&portable_set);
  return sets;
}

}  // namespace stagepipe::kernels

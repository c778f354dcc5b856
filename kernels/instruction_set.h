#pragma once

#include <cstddef>
#include <vector>

#include "kernels/attention.h"
#include "kernels/product.h"
#include "kernels/recurrence.h"

namespace stagepipe::kernels {

// The inner loops, as compiled for one kind of processor. All but "portable", which has no fused
// multiply-add, give the same bits.
struct InstructionSet {
  const char* name;
  void (*prepare_rows)(const Product&, std::size_t begin, std::size_t end);
  void (*multiply_panels)(const Product&, std::size_t begin, std::size_t end);
  bool (*store_head)(const Attention&, std::size_t head);
  void (*attend_tile)(const Attention&, const QueryTile&, float* scratch);
  void (*update_head)(const DeltaRule&, const StateRun&, std::size_t head);
};

// Those that this processor runs, the fastest first.
[[nodiscard]] std::vector<const InstructionSet*> usable_instruction_sets();

// Each is defined only in a build for its architecture.
extern const InstructionSet avx512_set;
extern const InstructionSet avx2_set;
extern const InstructionSet neon_set;
extern const InstructionSet portable_set;

}  // namespace stagepipe::kernels

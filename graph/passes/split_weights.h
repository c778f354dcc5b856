#pragma once

#include <cstdint>

#include "model/model.h"

namespace stagepipe {

// Replaces each MatMul or Gemm whose matrix has at least `min_bytes` by one for each block of its
// columns and a Concat, and each Gather from such a table by one for each block of its rows. Cuts
// can then fall between the blocks. No sum is taken in another order, so the answer is the same.
// `also_quantised` does the same for MatMulNBits and GatherBlockQuantized.
// Returns whether it found any.
bool split_weights(Model& model, std::uint64_t min_bytes, bool also_quantised = true);

}  // namespace stagepipe

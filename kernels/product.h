#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/threads.h"

namespace stagepipe::kernels {

struct InstructionSet;

// `result` = `rows` × matrix + bias. For a gated matrix it is silu(gate's) × the other's.
// Each element is summed in one order, so a row's result never depends on the other rows.
struct Product {
  MatrixForm form;
  const std::byte* matrix = nullptr;
  const float* bias = nullptr;  // If there is one: for each column of each panel.
  // Whether each run of 32 activations may be rounded to 8 bits, with a scale of its own.
  bool may_round = false;

  std::size_t row_count = 0;
  const float* rows = nullptr;  // [row_count, depth]
  float* result = nullptr;      // [row_count, columns]
  std::byte* scratch = nullptr;

  [[nodiscard]] bool rounds() const { return may_round && form.zeros != MatrixForm::Zeros::floats; }
  [[nodiscard]] std::size_t run_length() const { return form.block < 32 ? form.block : 32; }
  [[nodiscard]] std::size_t runs() const { return form.blocks() * form.block / run_length(); }
  [[nodiscard]] std::size_t scratch_bytes() const;
};

void multiply(const Product& product, const InstructionSet& set, const Threads& threads);

// The scratch holds one of these for each run of each row, with all rows' first runs first.
// NOLINTBEGIN(modernize-avoid-c-arrays): see simd/vectors.h.
struct RoundedRun {
  std::int8_t values[32];
  float scale;
  std::int32_t sum;  // Of the values, times what is known of the zero point: see product_loops.h.
};
struct ExactRun {
  float values[32];
};
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace stagepipe::kernels

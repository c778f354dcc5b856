#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stagepipe::kernels {

// A block-quantised matrix, laid out so that a product reads it once from start to end.
//
// It is a row of panels, each of 32 columns. A panel is a run of blocks along the depth, and a
// block holds its columns' scales, then their zero points, then its weights. Those come in steps of
// 128 bytes, four for each column: so one broadcast of four activations feeds whole vectors, and no
// sum across lanes is needed. With 4 bits, the high nibbles hold the next four weights.
//
// With 32 bits the weights are floats, and a block has nothing else.
struct MatrixForm {
  static constexpr std::size_t panel_columns = 32;
  static constexpr std::size_t step_bytes = 4 * panel_columns;

  enum class Scales : std::uint8_t { bf16, fp16, fp32 };
  enum class Zeros : std::uint8_t { midpoint, integers, floats };

  std::size_t depth = 0;
  std::size_t columns = 0;
  std::size_t bits = 4;    // Or 8 or 32.
  std::size_t block = 32;  // A power of two, from 16 on.
  Scales scales = Scales::fp32;
  Zeros zeros = Zeros::midpoint;
  // Two matrices in one: each panel has 16 columns of a gate, and the same 16 of the other.
  bool is_gated = false;

  [[nodiscard]] std::size_t blocks() const { return (depth + block - 1) / block; }
  [[nodiscard]] std::size_t panel_width() const { return panel_columns / (is_gated ? 2 : 1); }
  [[nodiscard]] std::size_t panels() const { return (columns + panel_width() - 1) / panel_width(); }
  [[nodiscard]] std::size_t scale_bytes() const {
    return bits == 32 ? 0 : panel_columns * (scales == Scales::fp32 ? 4 : 2);
  }
  // Integers take twice their room, which keeps every step on a cache line's start.
  [[nodiscard]] std::size_t zero_bytes() const {
    return panel_columns * 2 * static_cast<std::size_t>(zeros);
  }
  [[nodiscard]] std::size_t block_bytes() const {
    return scale_bytes() + zero_bytes() + panel_columns * block * bits / 8;
  }
  [[nodiscard]] std::size_t panel_bytes() const { return blocks() * block_bytes(); }
  [[nodiscard]] std::size_t bytes() const { return panels() * panel_bytes(); }
};

// Whether 16 bits hold each of `scales` exactly.
[[nodiscard]] bool holds_exactly(MatrixForm::Scales type, std::span<const float> scales);

// One column as it is stored: weights in order, low nibble first, padded to whole blocks.
struct StoredColumn {
  const std::uint8_t* weights = nullptr;
  const float* scales = nullptr;  // One for each block.
  const float* zeros = nullptr;   // Likewise, unless the form has the midpoint.
};

// `packed` has `form.bytes()` bytes, and starts as zeros. `half` is 0, or 1 for a gated matrix's
// second.
void pack_column(const MatrixForm& form, std::size_t column, std::size_t half,
                 const StoredColumn& stored, std::byte* packed);

// For a matrix of floats: whole `rows` of it, from row `first` on.
void pack_rows(const MatrixForm& form, std::size_t first, std::span<const std::byte> rows,
               std::byte* packed);

}  // namespace stagepipe::kernels

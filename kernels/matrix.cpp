#include "kernels/matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace stagepipe::kernels {
namespace {

template <class Number>
void put(std::byte* array, std::size_t index, Number number) {
  std::memcpy(array + index * sizeof number, &number, sizeof number);
}

void put_scale(MatrixForm::Scales type, std::byte* scales, std::size_t lane, float scale) {
  if (type == MatrixForm::Scales::fp32) put(scales, lane, scale);
  if (type == MatrixForm::Scales::fp16) put(scales, lane, static_cast<_Float16>(scale));
  if (type == MatrixForm::Scales::bf16)
    put(scales, lane, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(scale) >> 16U));
}

// From eight nibbles in order, to the first four in the bytes' low halves and the rest in the high.
std::uint32_t deal_nibbles(std::uint32_t word) {
  const auto spread = [](std::uint32_t four) {
    four = (four | four << 8U) & 0x00FF'00FFU;
    return (four | four << 4U) & 0x0F0F'0F0FU;
  };
  return spread(word & 0xFFFFU) | spread(word >> 16U) << 4U;
}

}  // namespace

bool holds_exactly(MatrixForm::Scales type, std::span<const float> scales) {
  return std::ranges::all_of(scales, [&](float scale) {
    if (type == MatrixForm::Scales::bf16) return std::bit_cast<std::uint32_t>(scale) % 0x10000 == 0;
    return type == MatrixForm::Scales::fp32 ||
           static_cast<float>(static_cast<_Float16>(scale)) == scale;
  });
}

void pack_rows(const MatrixForm& form, std::size_t first, std::span<const std::byte> rows,
               std::byte* packed) {
  const std::size_t row_bytes = form.columns * sizeof(float);
  for (std::size_t start = 0; start < row_bytes; start += MatrixForm::step_bytes) {
    std::byte* const panel = packed + start / MatrixForm::step_bytes * form.panel_bytes();
    for (std::size_t row = 0; row < rows.size() / row_bytes; ++row) {
      std::memcpy(panel + (first + row) * MatrixForm::step_bytes, &rows[row * row_bytes + start],
                  std::min(MatrixForm::step_bytes, row_bytes - start));
    }
  }
}

void pack_column(const MatrixForm& form, std::size_t column, std::size_t half,
                 const StoredColumn& stored, std::byte* packed) {
  const std::size_t lane = column % form.panel_width() + half * form.panel_width();
  const std::size_t steps = form.block * form.bits / 32;
  std::byte* next = packed + column / form.panel_width() * form.panel_bytes();
  for (std::size_t block = 0; block < form.blocks(); ++block) {
    put_scale(form.scales, next, lane, stored.scales[block]);
    next += form.scale_bytes();
    if (form.zeros == MatrixForm::Zeros::floats) put(next, lane, stored.zeros[block]);
    if (form.zeros == MatrixForm::Zeros::integers)
      put(next, lane, static_cast<std::uint16_t>(stored.zeros[block]));
    next += form.zero_bytes();
    for (std::size_t step = 0; step < steps; ++step, next += MatrixForm::step_bytes) {
      std::uint32_t word = 0;
      std::memcpy(&word, stored.weights + (block * steps + step) * sizeof word, sizeof word);
      put(next, lane, form.bits == 4 ? deal_nibbles(word) : word);
    }
  }
}

}  // namespace stagepipe::kernels

#pragma once

#include "kernels/product.h"
#include "kernels/simd/vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays, modernize-loop-convert): see vectors.h.
namespace stagepipe::kernels {

template <class Cpu>
class ProductLoops {
 public:
  static void prepare_rows(const Product& product, std::size_t begin, std::size_t end) {
    const std::size_t length = product.run_length();
    const std::size_t depth = product.form.depth;
    // Without zero points, a run's whole correction is known here.
    // NOLINTNEXTLINE(misc-redundant-expression): they differ on some processors.
    const int offset = product.form.bits == 4 ? Cpu::template offset<4> : Cpu::template offset<8>;
    const int factor = product.form.zeros == MatrixForm::Zeros::midpoint
                           ? offset - (1 << (product.form.bits - 1))
                           : 1;
    for (std::size_t run = 0, runs = product.runs(); run < runs; ++run) {
      const std::size_t first = lesser(run * length, depth);
      const std::size_t count = lesser(length, depth - first);
      for (std::size_t row = begin; row < end; ++row) {
        const float* values = product.rows + row * depth + first;
        ExactRun padded;
        if (count < 32) {
          for (std::size_t i = 0; i < 32; ++i) padded.values[i] = i < count ? values[i] : 0;
          values = padded.values;
        }
        const std::size_t index = run * product.row_count + row;
        if (product.rounds())
          round(values, factor, reinterpret_cast<RoundedRun*>(product.scratch)[index]);
        else
          __builtin_memcpy(product.scratch + index * sizeof padded, values, sizeof padded);
      }
    }
  }

  static void multiply_panels(const Product& product, std::size_t begin, std::size_t end) {
    const std::size_t max_rows = product.rounds() ? Cpu::max_rows : max_exact_rows;
    const std::size_t tiles = (product.row_count + max_rows - 1) / max_rows;
    // Many rows go in batches that stay in the second-level cache.
    const std::size_t batch = greater(1UZ, (256UZ << 10U) * tiles / (product.scratch_bytes() + 1));
    for (std::size_t first_tile = 0; first_tile < tiles; first_tile += batch) {
      for (std::size_t panel = begin; panel < end; ++panel) {
        for (std::size_t tile = first_tile; tile < lesser(tiles, first_tile + batch); ++tile) {
          const std::size_t row = tile * product.row_count / tiles;
          const std::size_t rows = (tile + 1) * product.row_count / tiles - row;
          alignas(64) float sums[most_rows * width];
          sum_tile(product, {product.matrix + panel * product.form.panel_bytes(), row, sums}, rows);
          for (std::size_t i = 0; i < rows; ++i) finish(product, panel, row + i, sums + i * width);
        }
      }
    }
  }

 private:
  using Floats = Cpu::Floats;
  using Ints = Cpu::Ints;
  static constexpr std::size_t lanes = Cpu::lanes;
  static constexpr std::size_t width = MatrixForm::panel_columns;
  static constexpr std::size_t step_bytes = MatrixForm::step_bytes;
  static constexpr std::size_t max_exact_rows = lanes == 16 ? 8 : 5;
  static constexpr std::size_t most_rows = 8;
  static constexpr std::size_t prefetch_bytes = 4096;

  struct Tile {
    const std::byte* panel;
    std::size_t first_row;
    float* sums;  // [rows, width]
  };

  static void round(const float* __restrict values, int factor, RoundedRun& __restrict run) {
    // As integers, magnitudes keep their order, and NaN is the largest.
    std::int32_t largest = 0;
    for (std::size_t i = 0; i < 32; ++i)
      largest = greater(largest, __builtin_bit_cast(std::int32_t, values[i]) & 0x7FFF'FFFF);
    const auto magnitude = __builtin_bit_cast(float, largest);
    const float inverse = magnitude > 1e-35F ? 127 / magnitude : 0;
    std::int32_t sum = 0;
    for (std::size_t i = 0; i < 32; ++i) {
      const std::int32_t whole =
          (__builtin_bit_cast(std::int32_t, values[i] * inverse + rounder) << 24) >> 24;
      run.values[i] = static_cast<std::int8_t>(whole);
      sum += whole;
    }
    run.scale = magnitude / 127;
    run.sum = sum * factor;
  }

  static void sum_tile(const Product& product, const Tile& tile, std::size_t rows) {
    const bool is_narrow = product.form.bits == 4;
    if (!product.rounds()) {
      with_constant<max_exact_rows>(rows, [&]<std::size_t Rows> {
        if (product.form.bits == 32) return sum_floats<Rows>(product, tile);
        is_narrow ? sum_exact<4, Rows>(product, tile) : sum_exact<8, Rows>(product, tile);
      });
      return;
    }
    with_constant<Cpu::max_rows>(rows, [&]<std::size_t Rows> {
      if (!is_narrow) return sum_rounded<8, Rows, false>(product, tile);
      const bool is_usual =
          product.form.block == 32 && product.form.zeros == MatrixForm::Zeros::midpoint;
      is_usual ? sum_rounded<4, Rows, true>(product, tile)
               : sum_rounded<4, Rows, false>(product, tile);
    });
  }

  [[gnu::always_inline]] static Ints load_shorts(const std::byte* shorts, std::size_t column) {
    return Cpu::widen(load<typename Cpu::Shorts>(shorts + 2 * column));
  }

  [[gnu::always_inline]] static Floats load_scales(MatrixForm::Scales type, const std::byte* block,
                                                   std::size_t column) {
    if (type == MatrixForm::Scales::bf16)
      return __builtin_bit_cast(Floats, load_shorts(block, column) << 16);
    if (type == MatrixForm::Scales::fp32) return load<Floats>(block + 4 * column);
    return Cpu::widen_fp16(load<typename Cpu::Shorts>(block + 2 * column));
  }

  // Adds one step's products to each row's sums.
  template <int Bits, std::size_t Rows, std::size_t Vectors>
  [[gnu::always_inline]] static void add_step(const std::byte* weights, const RoundedRun* runs,
                                              std::size_t step, Ints (&sums)[Rows][Vectors]) {
#pragma GCC unroll 2
    for (int half = 0; half < 8 / Bits; ++half) {
      Ints unpacked[Vectors];
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) {
        unpacked[v] = load<Ints>(weights + 4 * v * lanes);
        if constexpr (Bits == 4) unpacked[v] = (unpacked[v] >> (4 * half)) & 0x0F0F'0F0F;
      }
#pragma GCC unroll 8
      for (std::size_t row = 0; row < Rows; ++row) {
        const auto four =
            splat<Ints>(load<std::int32_t>(runs[row].values + 4 * (step * 8 / Bits + half)));
#pragma GCC unroll 8
        for (std::size_t v = 0; v < Vectors; ++v)
          sums[row][v] = Cpu::template dot<Bits>(sums[row][v], unpacked[v], four);
      }
    }
  }

  // A run's products are summed as integers, which is exact, and then scaled once. `IsUsual` fixes
  // the block at 32, without zero points.
  template <int Bits, std::size_t Rows, bool IsUsual>
  // NOLINTNEXTLINE(readability-function-cognitive-complexity): the nest is the tile.
  [[gnu::noinline]] static void sum_rounded(const Product& product, const Tile& tile) {
    constexpr std::size_t vectors = Cpu::vectors(Rows);
    const MatrixForm form = product.form;
    const std::size_t steps = (IsUsual ? 32 : product.run_length()) * Bits / 32;
    const std::size_t runs_in_block = IsUsual ? 1 : form.block / product.run_length();
    const bool has_zeros = !IsUsual && form.zeros != MatrixForm::Zeros::midpoint;
    const std::size_t scale_bytes = form.scale_bytes();
    const std::size_t head_bytes = scale_bytes + form.zero_bytes();
    const std::size_t row_count = product.row_count;
    const std::byte* const end = tile.panel + form.panel_bytes();

    for (std::size_t column = 0; column < width; column += vectors * lanes) {
      Floats totals[Rows][vectors] = {};
      const auto* runs = reinterpret_cast<const RoundedRun*>(product.scratch) + tile.first_row;
      for (const std::byte* next = tile.panel; next < end;) {
        const std::byte* const block = next;
        __builtin_prefetch(block + prefetch_bytes);
        next += head_bytes;
        for (std::size_t run = 0; run < runs_in_block; ++run, runs += row_count) {
          const auto correction = [&](std::size_t row, std::size_t v) {
            if (!has_zeros) return splat<Ints>(runs[row].sum);
            return (Cpu::template offset<Bits> -
                    load_shorts(block + scale_bytes, column + v * lanes)) *
                   runs[row].sum;
          };
          Ints sums[Rows][vectors];
#pragma GCC unroll 32
          for (std::size_t i = 0; i < Rows * vectors; ++i) {
            sums[i / vectors][i % vectors] =
                Cpu::template start<Bits>(correction(i / vectors, i % vectors));
          }
#pragma GCC unroll 4
          for (std::size_t step = 0; step < steps; ++step, next += step_bytes) {
            __builtin_prefetch(next + prefetch_bytes);
            __builtin_prefetch(next + prefetch_bytes + 64);
            add_step<Bits>(next + 4 * column, runs, step, sums);
          }
#pragma GCC unroll 8
          for (std::size_t v = 0; v < vectors; ++v) {
            const Floats scales = load_scales(form.scales, block, column + v * lanes);
#pragma GCC unroll 8
            for (std::size_t row = 0; row < Rows; ++row) {
              const Ints sum = Cpu::template finish<Bits>(sums[row][v], correction(row, v));
              totals[row][v] = Cpu::fma(__builtin_convertvector(sum, Floats),
                                        scales * runs[row].scale, totals[row][v]);
            }
          }
        }
      }
#pragma GCC unroll 32
      for (std::size_t i = 0; i < Rows * vectors; ++i) {
        store(tile.sums + i / vectors * width + column + i % vectors * lanes,
              totals[i / vectors][i % vectors]);
      }
    }
  }

  template <int Bits>
  [[gnu::always_inline]] static Floats load_zeros(const MatrixForm& form, const std::byte* zeros,
                                                  std::size_t column) {
    if (form.zeros == MatrixForm::Zeros::floats) return load<Floats>(zeros + 4 * column);
    if (form.zeros == MatrixForm::Zeros::midpoint) return splat<Floats>(float{1 << (Bits - 1)});
    return __builtin_convertvector(load_shorts(zeros, column), Floats);
  }

  template <int Bits, std::size_t Rows>
  // NOLINTNEXTLINE(readability-function-cognitive-complexity): the nest is the tile.
  [[gnu::noinline]] static void sum_exact(const Product& product, const Tile& tile) {
    constexpr std::size_t vectors = Rows == 1 && lanes < 16 ? 4 : 2;
    constexpr int in_step = 32 / Bits;
    const MatrixForm form = product.form;
    const std::size_t steps = product.run_length() / in_step;
    const std::size_t runs_in_block = form.block / product.run_length();
    const std::byte* const end = tile.panel + form.panel_bytes();

    for (std::size_t column = 0; column < width; column += vectors * lanes) {
      Floats totals[Rows][vectors] = {};
      const auto* runs = reinterpret_cast<const ExactRun*>(product.scratch) + tile.first_row;
      for (const std::byte* next = tile.panel; next < end;) {
        const std::byte* const block = next;
        next += form.scale_bytes() + form.zero_bytes();
        Floats zeros[vectors];
        for (std::size_t v = 0; v < vectors; ++v)
          zeros[v] = load_zeros<Bits>(form, block + form.scale_bytes(), column + v * lanes);
        Floats sums[Rows][vectors] = {};
        for (std::size_t run = 0; run < runs_in_block; ++run, runs += product.row_count) {
          for (std::size_t step = 0; step < steps; ++step, next += step_bytes) {
            __builtin_prefetch(next + prefetch_bytes);
            __builtin_prefetch(next + prefetch_bytes + 64);
#pragma GCC unroll 8
            for (int i = 0; i < in_step; ++i) {
#pragma GCC unroll 4
              for (std::size_t v = 0; v < vectors; ++v) {
                const Ints words = load<Ints>(next + 4 * (column + v * lanes));
                const Ints codes = (words >> (i % 4 * 8 + i / 4 * 4)) & ((1 << Bits) - 1);
                const Floats weights = __builtin_convertvector(codes, Floats) - zeros[v];
#pragma GCC unroll 8
                for (std::size_t row = 0; row < Rows; ++row) {
                  sums[row][v] = Cpu::fma(splat<Floats>(runs[row].values[step * in_step + i]),
                                          weights, sums[row][v]);
                }
              }
            }
          }
        }
#pragma GCC unroll 32
        for (std::size_t i = 0; i < Rows * vectors; ++i) {
          Floats& total = totals[i / vectors][i % vectors];
          total = Cpu::fma(sums[i / vectors][i % vectors],
                           load_scales(form.scales, block, column + i % vectors * lanes), total);
        }
      }
      for (std::size_t i = 0; i < Rows * vectors; ++i) {
        store(tile.sums + i / vectors * width + column + i % vectors * lanes,
              totals[i / vectors][i % vectors]);
      }
    }
  }

  // A few rows take no longer than the matrix takes to arrive, if that is asked for early enough.
  template <std::size_t Rows>
  [[gnu::noinline]] static void sum_floats(const Product& product, const Tile& tile) {
    constexpr std::size_t vectors = Rows <= 2 && lanes < 16 ? 4 : 2;
    const std::byte* const end = tile.panel + product.form.panel_bytes();
    for (std::size_t column = 0; column < width; column += vectors * lanes) {
      Floats sums[Rows][vectors] = {};
      const auto* runs = reinterpret_cast<const ExactRun*>(product.scratch) + tile.first_row;
      for (const std::byte* next = tile.panel; next < end; runs += product.row_count) {
#pragma GCC unroll 2
        for (std::size_t step = 0; step < 32; ++step, next += step_bytes) {
          __builtin_prefetch(next + prefetch_bytes);
          __builtin_prefetch(next + prefetch_bytes + 64);
#pragma GCC unroll 32
          for (std::size_t i = 0; i < Rows * vectors; ++i) {
            Floats& sum = sums[i / vectors][i % vectors];
            sum = Cpu::fma(splat<Floats>(runs[i / vectors].values[step]),
                           load<Floats>(next + 4 * (column + i % vectors * lanes)), sum);
          }
        }
      }
#pragma GCC unroll 32
      for (std::size_t i = 0; i < Rows * vectors; ++i) {
        store(tile.sums + i / vectors * width + column + i % vectors * lanes,
              sums[i / vectors][i % vectors]);
      }
    }
  }

  static void finish(const Product& product, std::size_t panel, std::size_t row, float* sums) {
    for (std::size_t i = 0; product.bias != nullptr && i < width; i += lanes)
      store(sums + i, load<Floats>(sums + i) + load<Floats>(product.bias + panel * width + i));
    for (std::size_t i = 0; product.form.is_gated && i < width / 2; i += lanes) {
      const auto gate = load<Floats>(sums + i);
      store(sums + i, gate / (1 + exponential<Cpu>(-gate)) * load<Floats>(sums + width / 2 + i));
    }
    const std::size_t first = panel * product.form.panel_width();
    const std::size_t count = lesser(product.form.panel_width(), product.form.columns - first);
    float* const result = product.result + row * product.form.columns + first;
    std::size_t i = 0;
    for (; i + lanes <= count; i += lanes) store(result + i, load<Floats>(sums + i));
    for (; i < count; ++i) result[i] = sums[i];
  }
};

}  // namespace stagepipe::kernels
// NOLINTEND(modernize-avoid-c-arrays, modernize-loop-convert)

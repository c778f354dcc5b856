#pragma once

#include "kernels/instruction_set.h"
#include "kernels/simd/attention_loops.h"
#include "kernels/simd/delta_loops.h"
#include "kernels/simd/product_loops.h"

namespace stagepipe::kernels {

template <class Cpu>
consteval InstructionSet loops_for(const char* name) noexcept {
  using Narrow = AttentionLoops<Cpu, _Float16>;
  using Wide = AttentionLoops<Cpu, float>;
  return {name,
          ProductLoops<Cpu>::prepare_rows,
          ProductLoops<Cpu>::multiply_panels,
          [](const Attention& attention, std::size_t head) {
            return (attention.form.is_fp16 ? Narrow::store_head : Wide::store_head)(attention,
                                                                                    head);
          },
          [](const Attention& attention, const QueryTile& tile, float* scratch) {
            (attention.form.is_fp16 ? Narrow::attend_tile : Wide::attend_tile)(attention, tile,
                                                                               scratch);
          },
          DeltaLoops<Cpu>::update_head};
}

}  // namespace stagepipe::kernels

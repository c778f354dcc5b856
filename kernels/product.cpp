#include "kernels/product.h"

#include <algorithm>

#include "kernels/instruction_set.h"

namespace stagepipe::kernels {

std::size_t Product::scratch_bytes() const {
  return row_count * runs() * (rounds() ? sizeof(RoundedRun) : sizeof(ExactRun));
}

void multiply(const Product& product, const InstructionSet& set, const Threads& threads) {
  // Handing a task to another thread costs about as much as preparing this many rows.
  constexpr std::size_t rows_per_task = 8;
  threads.for_each((product.row_count + rows_per_task - 1) / rows_per_task, [&](std::size_t task) {
    set.prepare_rows(product, task * rows_per_task,
                     std::min(product.row_count, (task + 1) * rows_per_task));
  });

  // Several tasks a thread even out their speeds; but each starts its prefetching afresh.
  const std::size_t panels = product.form.panels();
  const std::size_t each = product.row_count * product.form.bytes() < (2U << 20U) ? 1 : 4;
  const std::size_t tasks = std::min(panels, threads.count == 1 ? 1 : each * threads.count);
  threads.for_each(tasks, [&](std::size_t task) {
    set.multiply_panels(product, task * panels / tasks, (task + 1) * panels / tasks);
  });
}

}  // namespace stagepipe::kernels

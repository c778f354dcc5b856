#include "coordinator/dispatch/row_check.h"

#include "base/printable.h"
#include "graph/random_inputs.h"
#include "graph/row_mixing.h"
#include "tensor/compare.h"
#include "tensor/rows.h"

namespace stagepipe {
namespace {

// Rows of unlike magnitudes show whatever is scaled by them all.
NumberedValues make_row(const Signature& signature, const InputShapes& shapes, std::size_t row,
                        Pool& pool) {
  constexpr std::array scales{1.0, 4.0, 0.25};
  NamedValues inputs = random_inputs(signature, with_rows(shapes, 1), row, pool);
  for (auto& [name, value] : inputs) {
    if (!is_number(value.type) || is_integer(value.type) || value.type == DataType::boolean)
      continue;
    visit_element(value.type, [&]<class Element>() {
      for (Element& element : value.bytes.as<Element>()) {
        // Not negative, so that a root or a logarithm still tells rows apart.
        element = static_cast<Element>(std::abs(static_cast<double>(element)) * scales.at(row));
      }
    });
  }
  return signature.bind_inputs(std::move(inputs), pool);
}

void compare_rows(Dispatcher& dispatcher, const Signature& signature, const InputShapes& shapes,
                  std::size_t count) {
  const auto pool = std::make_shared<Pool>();
  std::vector<NumberedValues> rows;
  rows.reserve(count);
  for (std::size_t row = 0; row < count; ++row)
    rows.push_back(make_row(signature, shapes, row, *pool));
  const NamedValues together =
      signature.name_outputs(dispatcher.run({.inputs = join_all_rows(rows, *pool)}));
  for (std::size_t row = 0; row < count; ++row) {
    const NamedValues alone = signature.name_outputs(dispatcher.run({.inputs = rows[row]}));
    for (const auto& [all, one] : std::views::zip(together, alone)) {
      if (all.value.shape.empty() || std::cmp_not_equal(all.value.shape.front(), count)) {
        fail(ErrorKind::invalid,
             "the first axis of output {} is not the batch: for {} rows it is {}", quote(all.name),
             count, format_shape(all.value.shape));
      }
      if (const auto same = compare(slice_rows(all.value, row, 1), one.value); !same) {
        fail(ErrorKind::invalid, "rows affect each other in output {}: beside others, {}",
             quote(all.name), same.error());
      }
    }
  }
  // In the same place among as many others, a row meets the same kernels. So no rounding can hide
  // a small effect beside large elements.
  std::ranges::fill(rows | std::views::drop(1), rows.front());
  const NamedValues copies =
      signature.name_outputs(dispatcher.run({.inputs = join_all_rows(rows, *pool)}));
  for (const auto& [one, other] : std::views::zip(together, copies)) {
    if (slice_rows(one.value, 0, 1).bytes.text() != slice_rows(other.value, 0, 1).bytes.text()) {
      fail(ErrorKind::invalid,
           "rows affect each other in output {}: it changes with the other rows", quote(one.name));
    }
  }
}

}  // namespace

void check_rows_are_independent(Dispatcher& dispatcher, const Signature& signature,
                                const InputShapes& shapes, std::size_t max_batch) {
  try {
    compare_rows(dispatcher, signature, shapes, std::clamp(max_batch, 2UZ, 3UZ));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::invalid)
      fail(error.kind(), "--max-batch would change the answers: {}; leave it out", error.what());
    if (error.kind() == ErrorKind::node_failed)
      fail(ErrorKind::invalid,
           "--max-batch cannot be checked, as random rows fail: {}; leave it out", error.what());
    throw;
  }
}

}  // namespace stagepipe

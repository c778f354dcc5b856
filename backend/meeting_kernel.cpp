#include "backend/meeting_kernel.h"

#include <algorithm>

#include "base/error.h"
#include "tensor/value.h"

namespace stagepipe {

void MeetingKernel::compute(Ort::KernelContext& context, const kernels::InstructionSet& /*set*/,
                            const kernels::Threads& /*threads*/) const {
  const Ort::ConstValue input = context.GetInput(0);
  Shape shape = input.GetTensorTypeAndShapeInfo().GetShape();
  const std::span own(input.GetTensorData<float>(), element_count(shape).value_or(0));
  const std::vector<Buffer> given =
      exchange ? exchange(number, std::as_bytes(own)) : std::vector<Buffer>();
  std::vector<std::span<const float>> parts;
  parts.reserve(given.size());
  for (const Buffer& bytes : given) parts.push_back(bytes.as<const float>());
  if (!exchange) parts.push_back(own);

  const std::size_t rows = own.size() / shape.back();
  if (joined_columns > 0) shape.back() = joined_columns;
  const std::span result(context.GetOutput(0, shape).GetTensorMutableData<float>(),
                         rows * shape.back());
  std::ranges::fill(result, 0.0F);
  std::size_t first = 0;
  for (const std::span<const float> part : parts) {
    const std::size_t width = part.size() / rows;
    check_invariant(part.size() == rows * width &&
                    std::cmp_less_equal(first + width, shape.back()));
    for (std::size_t row = 0; row < rows; ++row) {
      float* const sums = &result[row * shape.back() + first];
      for (std::size_t column = 0; column < width; ++column)
        sums[column] += part[row * width + column];
    }
    if (joined_columns > 0) first += width;
  }
}

}  // namespace stagepipe

#include "runtime/pooling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/error.h"

namespace stagepipe {

Value pool_texts(const Value& rows, const proto::Pooling& pooling, Pool& pool) {
  const bool has_tokens = pooling.mode() != proto::Pooling::NONE;
  const Shape& shape = rows.shape;
  const auto is_within = [&](std::int64_t length) { return length > 0 && length <= shape[1]; };
  if (shape.size() != (has_tokens ? 3 : 2) || shape.front() != pooling.lengths_size() ||
      shape.back() == 0 || !is_number(rows.type) ||
      (has_tokens && !std::ranges::all_of(pooling.lengths(), is_within))) {
    fail(ErrorKind::node_failed, "the model's output has shape {}, and not [texts, {}width]",
         format_shape(shape), has_tokens ? "tokens, " : "");
  }
  const std::size_t width = shape.back();
  const std::size_t row_bytes = tensor_bytes(rows.type, width);
  Value vectors{DataType::fp32,
                {shape.front(), shape.back()},
                pool.allocate(shape.front() * width * sizeof(float))};
  for (const auto [text, length] : std::views::enumerate(pooling.lengths())) {
    const std::size_t count = pooling.mode() == proto::Pooling::MEAN ? length : 1;
    const std::size_t first = text * (has_tokens ? shape[1] : 1) +
                              (pooling.mode() == proto::Pooling::LAST ? length - 1 : 0);
    std::vector<double> sums(width);
    for (std::size_t row = first; row < first + count; ++row) {
      std::ranges::transform(sums,
                             to_floats(rows.type, rows.bytes.slice(row * row_bytes, row_bytes)),
                             sums.begin(), std::plus());
    }
    const double norm = std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0));
    if (!std::isfinite(norm))
      fail(ErrorKind::node_failed, "the model's output is NaN or infinite; try a 32-bit export");
    const double divisor =
        pooling.normalizes() ? std::max(norm, 1e-12) : static_cast<double>(count);
    std::ranges::transform(sums, &vectors.bytes.as<float>()[text * width],
                           [&](double sum) { return static_cast<float>(sum / divisor); });
  }
  return vectors;
}

}  // namespace stagepipe

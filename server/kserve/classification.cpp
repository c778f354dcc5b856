#include "server/kserve/classification.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace stagepipe {

Value classify(const Value& scores, std::uint64_t count, bool by_row,
               std::span<const std::string> labels) {
  if (!is_number(scores.type) || scores.type == DataType::boolean)
    fail(ErrorKind::invalid, "classification needs numbers, and this is {}", name_of(scores.type));
  by_row = by_row && !scores.shape.empty();
  const std::size_t rows = by_row ? scores.shape.front() : 1;
  const std::size_t width = element_count(scores.shape).value_or(0) / std::max(rows, 1UZ);
  const auto kept = static_cast<std::int64_t>(std::min<std::uint64_t>(count, width));
  std::vector<std::string> classes;
  visit_element(scores.type, [&]<class Element>() {
    std::vector<std::size_t> order(width);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::span<const Element> elements =
          scores.bytes.as<const Element>().subspan(row * width, width);
      const auto order_of = [&](std::size_t index) {
        const auto score = static_cast<double>(elements[index]);
        return std::tuple(std::isnan(score), std::isnan(score) ? 0 : -score, index);
      };
      std::ranges::iota(order, 0UZ);
      std::ranges::partial_sort(order, order.begin() + kept, {}, order_of);
      for (const std::size_t index : std::span(order).first(kept)) {
        if constexpr (std::is_integral_v<Element>) {
          classes.push_back(fmt::format("{:d}:{}", elements[index], index));
        } else {
          classes.push_back(fmt::format("{:f}:{}", static_cast<double>(elements[index]), index));
        }
        if (index < labels.size() && !labels[index].empty()) classes.back() += ":" + labels[index];
      }
    }
  });
  return make_strings(by_row ? Shape{scores.shape.front(), kept} : Shape{kept}, classes);
}

}  // namespace stagepipe

#include "graph/passes/sharing/share.h"

#include <algorithm>
#include <numeric>

namespace stagepipe {
namespace {

std::int64_t elements_from(const Shape& shape, std::size_t axis) {
  return std::reduce(shape.begin() + static_cast<std::ptrdiff_t>(axis), shape.end(),
                     std::int64_t{1}, std::multiplies());
}

}  // namespace

IndexRange even_part(std::int64_t count, std::int64_t unit, std::int64_t index,
                     std::int64_t parts) {
  const std::int64_t units = (count + unit - 1) / unit;
  if (units < parts) throw Unshareable();
  const auto start = [&](std::int64_t part) {
    return std::min(count, unit * (part * (units / parts) + std::min(part, units % parts)));
  };
  return {start(index), start(index + 1)};
}

HeadShare share_heads(std::int64_t heads, std::int64_t cache_heads, std::int64_t member,
                      std::int64_t members) {
  const std::int64_t group = heads / cache_heads;
  if (members <= cache_heads) {
    const IndexRange cached = even_part(cache_heads, 1, member, members);
    return {{cached.begin * group, cached.end * group}, cached};
  }
  // Counted from the end, so that the first member has the fewest beside it.
  for (std::int64_t head = 0;; ++head) {
    const IndexRange holders = even_part(members, 1, cache_heads - 1 - head, cache_heads);
    if (member >= members - holders.begin) continue;
    const IndexRange own = even_part(group, 1, member - (members - holders.end), holders.size());
    return {{head * group + own.begin, head * group + own.end}, {head, head + 1}};
  }
}

Share Share::along(const Shape& shape, std::size_t axis, std::vector<IndexRange> indices) {
  const std::int64_t inner = elements_from(shape, axis + 1);
  for (IndexRange& range : indices) range = {range.begin * inner, range.end * inner};
  return {inner * shape[axis], std::move(indices)};
}

std::size_t Share::axis(const Shape& shape) const {
  for (std::size_t found = shape.size(); found-- > 0;) {
    if (elements_from(shape, found) < period) continue;
    const std::int64_t inner = elements_from(shape, found + 1);
    const auto is_whole = [&](const IndexRange& range) {
      return range.begin % inner == 0 && range.end % inner == 0;
    };
    if (period % inner != 0 || elements_from(shape, found) % period != 0 ||
        !std::ranges::all_of(ranges, is_whole))
      break;
    return found;
  }
  throw Unshareable();
}

std::vector<IndexRange> Share::indices(const Shape& shape) const {
  const std::int64_t inner = elements_from(shape, axis(shape) + 1);
  std::vector<IndexRange> found = ranges;
  for (IndexRange& range : found) range = {range.begin / inner, range.end / inner};
  return found;
}

bool Share::has_own_axis(const Shape& shape) const {
  return elements_from(shape, axis(shape)) == period;
}

Shape Share::own_shape(Shape shape) const {
  std::int64_t kept = 0;
  for (const IndexRange& range : ranges) kept += range.size();
  std::int64_t& size = shape[axis(shape)];
  size = size * kept / period;
  return shape;
}

}  // namespace stagepipe

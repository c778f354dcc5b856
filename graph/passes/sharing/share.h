#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "stagepipe/value.h"

namespace stagepipe {

// Thrown where a part of a graph cannot be shared out.
struct Unshareable {};

struct IndexRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
  bool operator==(const IndexRange&) const = default;
};

// Part `index` of `parts` of `count` things that stay together in `unit`s. The first parts are the
// larger ones. Throws Unshareable if a part would be empty.
[[nodiscard]] IndexRange even_part(std::int64_t count, std::int64_t unit, std::int64_t index,
                                   std::int64_t parts);

// A member's heads of one attention. With more members than the cache has heads, several hold the
// same one, and share out its queries.
struct HeadShare {
  IndexRange queries;
  IndexRange cached;
};
[[nodiscard]] HeadShare share_heads(std::int64_t heads, std::int64_t cache_heads,
                                    std::int64_t member, std::int64_t members);

// The elements of a value that one member has: these ranges of every `period` in a row. So a
// Reshape leaves it as it is.
struct Share {
  // These indices of that axis.
  [[nodiscard]] static Share along(const Shape& shape, std::size_t axis,
                                   std::vector<IndexRange> indices);

  // The axis that it divides, and its indices there within one period. Both throw Unshareable.
  [[nodiscard]] std::size_t axis(const Shape& shape) const;
  [[nodiscard]] std::vector<IndexRange> indices(const Shape& shape) const;
  // Whether that axis holds one period, and no other such as the tokens.
  [[nodiscard]] bool has_own_axis(const Shape& shape) const;
  [[nodiscard]] Shape own_shape(Shape shape) const;
  [[nodiscard]] bool is_all() const { return ranges == std::vector<IndexRange>{{0, period}}; }

  std::int64_t period = 0;
  std::vector<IndexRange> ranges;

  bool operator==(const Share&) const = default;
};

}  // namespace stagepipe

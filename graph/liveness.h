#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "graph/graph.h"

namespace stagepipe {

// When each input and computed value is needed. Release lists, the values at each cut and the
// memory estimate all come from here, so they agree.
class Liveness {
 public:
  using Measure = std::function<std::uint64_t(ValueId)>;

  explicit Liveness(const Graph& graph);

  // Whether the value exists by `position`, and is an output or is read there or later.
  // All inputs are live at 0.
  [[nodiscard]] bool is_live(ValueId id, Position position) const;
  [[nodiscard]] std::vector<ValueId> live_at(Position position) const;

  // For each position, the sum of `measure` over the values that are live there.
  [[nodiscard]] std::vector<std::uint64_t> sum_at_positions(const Measure& measure) const;

 private:
  struct Span {
    Position first = 0;
    Position end = 0;  // One past the last. No later than `first` if it is never live.
  };

  std::size_t position_count_;
  std::size_t value_count_;
  PerValue<Span> spans_;
};

}  // namespace stagepipe

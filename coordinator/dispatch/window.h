#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace stagepipe {

// How many microbatches keep one ring busy: at each rank, one being computed and one ready; and as
// many more as its links and wake-ups hold.
class Window {
 public:
  // Merged requests gain more from larger microbatches than from more of them.
  Window(std::size_t depth, bool merges)
      : base_(merges ? depth + 1 : 2 * depth + 2), grows_(!merges) {}

  // For a microbatch that came back: its longest time at one stage, and its time between stages.
  // Only the shortest of the latter counts, since the rest includes waiting that a wider window
  // adds.
  void note(std::int64_t busiest_nanoseconds, std::int64_t travel_nanoseconds) {
    busiest_ += (static_cast<double>(busiest_nanoseconds) - busiest_) / (busiest_ == 0 ? 1 : 16);
    travel_ = std::min(travel_, static_cast<double>(std::max<std::int64_t>(travel_nanoseconds, 0)));
  }

  [[nodiscard]] std::size_t size() const {
    constexpr double max_growth = 64;
    constexpr double long_step = 1e6;  // In nanoseconds. Past it, `base_` covers any wake-up.
    return base_ + (grows_ && busiest_ > 0 && busiest_ < long_step
                        ? static_cast<std::size_t>(std::min(8 * travel_ / busiest_, max_growth))
                        : 0);
  }

 private:
  std::size_t base_;
  bool grows_;
  double busiest_ = 0;
  double travel_ = 1e18;
};

}  // namespace stagepipe

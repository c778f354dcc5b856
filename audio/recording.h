#pragma once

#include <memory>
#include <vector>

#include "stagepipe/buffer.h"

namespace stagepipe {

// A sound file, read a little at a time as one channel at one rate.
class Recording {
 public:
  static constexpr int max_hours = 4;
  static constexpr int max_rate = 1'536'000;

  // Both throw `invalid` for a file that cannot be read, and `does_not_fit` for one that is too
  // long.
  Recording(Buffer file, int rate);
  // Adds samples until there are `count` or a few more, or the file ends.
  void fill(std::vector<float>& samples, std::size_t count);

  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stagepipe

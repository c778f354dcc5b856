#pragma once

#include <optional>
#include <vector>

#include "audio/recording.h"

namespace stagepipe {

// A recording in pieces that a model hears at once. Each but the last ends at the quietest moment
// of its last third, so that words stay whole. Of several, a silent one comes empty.
class SpeechWindows {
 public:
  SpeechWindows(Buffer file, int rate, std::size_t window_samples)
      : recording_(std::move(file), rate), rate_(rate), size_(window_samples) {}

  // Nothing at the end. Throws as Recording does, also if it has no samples at all.
  [[nodiscard]] std::optional<std::vector<float>> next();

 private:
  [[nodiscard]] std::size_t quietest_end() const;

  Recording recording_;
  std::size_t rate_;
  std::size_t size_;
  std::vector<float> ahead_;
  bool has_begun_ = false;
};

}  // namespace stagepipe

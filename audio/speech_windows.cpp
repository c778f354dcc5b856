#include "audio/speech_windows.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace stagepipe {

// A pause is a fifth of a second: the gaps within words are shorter.
std::size_t SpeechWindows::quietest_end() const {
  const std::size_t pause = std::min(rate_ / 5, size_ / 3);
  std::size_t best = size_;
  float least = std::numeric_limits<float>::infinity();
  for (std::size_t start = size_ - pause; start >= size_ * 2 / 3; start -= pause / 8) {
    const auto samples = std::span(ahead_).subspan(start, pause);
    const float energy = std::inner_product(samples.begin(), samples.end(), samples.begin(), 0.0F);
    if (energy >= least) continue;
    least = energy;
    best = start + pause / 2;
  }
  return best;
}

std::optional<std::vector<float>> SpeechWindows::next() {
  constexpr float silence = 5e-5F;  // It is dither, in 16 bits.
  recording_.fill(ahead_, size_ + 1);
  if (ahead_.empty() && !has_begun_) {
    fail(
        ErrorKind::invalid,
        "the audio has no samples, by its header; if its recorder did not finish the file, convert "
        "it with ffmpeg");
  }
  if (ahead_.empty()) return std::nullopt;
  const auto end = ahead_.begin() + static_cast<std::ptrdiff_t>(
                                        ahead_.size() > size_ ? quietest_end() : ahead_.size());
  std::vector<float> window(ahead_.begin(), end);
  ahead_ = std::vector(end, ahead_.end());
  const bool is_only_one = !std::exchange(has_begun_, true) && ahead_.empty();
  if (!is_only_one &&
      std::ranges::all_of(window, [](float each) { return std::abs(each) < silence; }))
    window.clear();
  return window;
}

}  // namespace stagepipe

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stagepipe {

// Passes a stream of text on, up to the first stop string that is completed; of two that end
// together, the longer counts. A byte costs constant time for each stop string, amortised.
// If the stop strings and the pieces are UTF-8, so is every result.
class StopStrings {
 public:
  // Ignores empty ones.
  explicit StopStrings(std::span<const std::string> stops);

  // The text that can no longer be part of a stop string. Nothing once stopped.
  [[nodiscard]] std::string add(std::string_view piece);

  // The text that was held back, at the end of the stream.
  [[nodiscard]] std::string finish();

  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  // Knuth, Morris and Pratt's matcher.
  struct Stop {
    std::string text;
    std::vector<std::size_t>
        fallback;  // For each length matched, the next shorter one that is too.
    std::size_t matched = 0;

    [[nodiscard]] std::size_t after(std::size_t length, char byte) const;
  };

  // The start of the stop string that is matched furthest.
  [[nodiscard]] std::string_view held() const;

  std::vector<Stop> stops_;
  bool stopped_ = false;
};

}  // namespace stagepipe

#pragma once

#include <chrono>
#include <cstddef>
#include <optional>

namespace stagepipe::tokenizing {

// The size and the time that work on a text may reach, whatever the file asks for.
// Everything here throws `does_not_fit`.
class Budget {
 public:
  explicit Budget(std::size_t text_bytes);

  void check_size(std::size_t size) const {
    if (size > max_size_) refuse_size();
  }

  // Cheap enough for every word.
  void check_time();

 private:
  [[noreturn]] void refuse_size() const;

  std::size_t max_size_;
  std::chrono::nanoseconds max_time_;
  std::chrono::nanoseconds tick_;
  std::optional<std::chrono::nanoseconds> start_;
};

}  // namespace stagepipe::tokenizing

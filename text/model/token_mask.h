#pragma once

#include <cstdint>
#include <string>

// Masks as TokenFilter::allowed gives them.
namespace stagepipe {

inline void forbid(std::string& mask, std::int64_t token) {
  if (token < 0 || token / 8 >= std::ssize(mask)) return;
  const auto byte = static_cast<unsigned char>(mask[token / 8]);
  mask[token / 8] = static_cast<char>(byte & ~(1U << static_cast<unsigned>(token % 8)));
}

[[nodiscard]] inline std::string mask_of_range(std::int64_t first, std::int64_t end) {
  std::string mask(first / 8, '\0');
  mask.resize(end / 8 + 1, '\xFF');
  for (std::int64_t step = 0; step < 8; ++step) {
    forbid(mask, first - 1 - step);
    forbid(mask, end + step);
  }
  return mask;
}

}  // namespace stagepipe

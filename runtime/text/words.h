#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stagepipe {

[[nodiscard]] std::string_view trim(std::string_view text);

// Changes ASCII letters only.
[[nodiscard]] std::string lowercase(std::string_view text);

// Keeps empty pieces. The pieces point into `text`.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);

// "a, b, c", or "a, b and 7 more" past `max_items`.
[[nodiscard]] std::string list(const std::vector<std::string>& items, std::size_t max_items = 12);

// "1 rank", "3 ranks".
[[nodiscard]] std::string count_of(std::size_t count, std::string_view noun);

// Nothing unless all of `text` is one number that `Number` can hold.
template <class Number>
[[nodiscard]] std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

}  // namespace stagepipe

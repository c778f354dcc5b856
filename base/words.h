#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/printable.h"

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

// Throws `invalid` unless `text` is such a number, perhaps with spaces around it.
template <class Number>
[[nodiscard]] Number parse_in_range(std::string_view text, Number lowest, Number highest) {
  const std::optional<Number> number = parse_number<Number>(trim(text));
  if (number && *number >= lowest && *number <= highest) return *number;
  fail(ErrorKind::invalid, "{} is not a number from {} to {}", quote(text), lowest, highest);
}

}  // namespace stagepipe

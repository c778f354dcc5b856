#include "base/words.h"

#include <ranges>

#include <fmt/format.h>

namespace stagepipe {

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return text.substr(text.size());
  return text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (const auto piece : std::views::split(text, separator)) pieces.emplace_back(piece);
  return pieces;
}

std::string list(const std::vector<std::string>& items, std::size_t max_items) {
  std::string result;
  for (std::size_t i = 0; i < items.size() && i < max_items; ++i) {
    result += (i == 0 ? "" : ", ") + items[i];
  }
  if (items.size() > max_items) result += fmt::format(" and {} more", items.size() - max_items);
  return items.empty() ? "none" : result;
}

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace stagepipe

#include "cli/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace stagepipe {
namespace {

std::size_t edit_distance(const std::string& one, const std::string& other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::ranges::iota(row, 0UZ);
  for (const char letter : one) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == other[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(const std::string& word, const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& name) {
    return name.starts_with(word) ? 1 : edit_distance(word, name);
  };
  const auto closest = std::ranges::min_element(known, {}, distance);
  if (word.size() < 3 || closest == known.end() || distance(*closest) > 2) return "";
  return "; did you mean " + *closest + "?";
}

}  // namespace stagepipe

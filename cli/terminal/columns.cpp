#include "cli/terminal/columns.h"

#include <algorithm>

#include <fmt/format.h>

namespace stagepipe {

std::string align(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size() - 1);
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      text += fmt::format("{:>{}}  ", row[column], widths[column]);
    }
    text += row.back() + "\n";
  }
  return text;
}

std::string format_seconds(double seconds) {
  if (seconds >= 1) return fmt::format("{:.1f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.1f} ms", seconds * 1e3)
                         : fmt::format("{:.0f} us", seconds * 1e6);
}

}  // namespace stagepipe

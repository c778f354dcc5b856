#include "base/dot_label.h"

#include "base/printable.h"

namespace stagepipe {

std::string dot_label(const std::vector<std::string>& lines) {
  constexpr std::size_t max_line_bytes = 64;
  std::string text;
  for (const std::string& line : lines) {
    const bool is_long = line.size() > max_line_bytes;
    for (const char letter :
         printable(is_long ? "..." + line.substr(line.size() - max_line_bytes) : line)) {
      if (letter == '"' || letter == '\\') text += '\\';
      text += letter == '&' ? "&amp;" : std::string(1, letter);
    }
    text += "\\n";
  }
  return "label=\"" + text + '"';
}

}  // namespace stagepipe

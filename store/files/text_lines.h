#pragma once

#include <array>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <string>

#include "base/byte_size.h"
#include "base/error.h"

namespace stagepipe {

// A text file of any length, a line at a time, as people save it: with or without a byte order
// mark, CRLF, blank lines and spaces at the ends of lines.
class TextLines {
 public:
  static constexpr std::size_t max_line_bytes = 16_MiB;

  struct Line {
    std::size_t number = 0;  // From 1, counting the blank ones.
    std::string text;
    std::optional<Error> fault;
  };

  // Both throw `invalid` for a file that cannot be read, or is UTF-16.
  explicit TextLines(const std::filesystem::path& path);
  [[nodiscard]] std::optional<Line> next();

 private:
  std::string name_;
  std::ifstream file_;
  using Room = std::array<char, max_line_bytes + 1>;  // Its pages count only once they are used.
  std::unique_ptr<Room> buffer_ = std::make_unique_for_overwrite<Room>();
  std::size_t count_ = 0;
};

}  // namespace stagepipe

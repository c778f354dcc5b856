#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/template/value.h"

namespace stagepipe::jinja {

struct Token {
  enum class Type : std::uint8_t { text, name, string, number, sign, end };

  Type type;
  int line;
  std::string_view spelling;  // The signs include {{, }}, {% and %}.
  Value value;                // Of text, a string or a number.
};

// Reads tokens as Jinja does with trim_blocks and lstrip_blocks. Their spellings point into
// `source`, whose lines end in \n. Keeps `line` at the place that an Error is about.
[[nodiscard]] std::vector<Token> read_tokens(const String& source, int& line);

}  // namespace stagepipe::jinja

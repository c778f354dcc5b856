#pragma once

#include <optional>

#include "text/template/value.h"

// Values as text. An escape sequence has the mark of what it stands for.
namespace stagepipe::jinja {

// Python's str().
[[nodiscard]] String to_string(const Value& value);

struct JsonStyle {
  bool only_ascii = false;
  bool sort_keys = false;
  std::optional<String> indent;  // With none, all is on one line.
  String comma;
  String colon;
};

// Python's json.dumps().
[[nodiscard]] String to_json(const Value& value, const JsonStyle& style);

// Markup, with the special characters of HTML escaped unless it is markup already.
[[nodiscard]] Value escape_html(const Value& value);

}  // namespace stagepipe::jinja

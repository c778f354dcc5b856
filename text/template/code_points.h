#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/template/marked_string.h"

// Unicode, as Python sees it.
namespace stagepipe::jinja {

struct CodePoint {
  std::int32_t code;  // Negative for a byte that is not UTF-8.
  std::size_t size;
};

// `text` is not empty.
[[nodiscard]] CodePoint first_code_point(std::string_view text);
[[nodiscard]] CodePoint last_code_point(std::string_view text);
[[nodiscard]] std::size_t count_code_points(std::string_view text);
// The size in bytes of the first `count`, or of all.
[[nodiscard]] std::size_t skip_code_points(std::string_view text, std::size_t count);
[[nodiscard]] std::string encode(std::int32_t code);

[[nodiscard]] bool is_space(std::int32_t code);
[[nodiscard]] bool is_letter(std::int32_t code);
[[nodiscard]] bool is_digit(std::int32_t code);  // Throws for a numeral outside ASCII.
[[nodiscard]] bool is_printable(std::int32_t code);

enum class Case : std::uint8_t { lower, upper, capitalized, title };

[[nodiscard]] String change_case(const String& text, Case wanted);
// Whether it has letters with a case, and all are in this one: `lower` or `upper`.
[[nodiscard]] bool has_case(std::string_view text, Case wanted);

}  // namespace stagepipe::jinja

#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace stagepipe {

struct Character {
  char32_t code = 0;
  std::size_t length = 0;  // In bytes.
};

// Nothing unless `text` starts with a character in valid UTF-8.
[[nodiscard]] std::optional<Character> first_character(std::string_view text);

[[nodiscard]] bool is_utf8(std::string_view text);

// Without a byte order mark. Throws `invalid`, naming `what`, if it is UTF-16.
[[nodiscard]] std::string_view without_bom(std::string_view text, std::string_view what);

// Skips bytes that are not UTF-8.
[[nodiscard]] std::u32string from_utf8(std::string_view text);
[[nodiscard]] std::string to_utf8(std::span<const char32_t> codes);

}  // namespace stagepipe

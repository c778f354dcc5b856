#include "base/utf8.h"

#include <array>
#include <bit>

#include "base/error.h"

namespace stagepipe {
namespace {

// The first code that needs each number of bytes.
constexpr std::array<char32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};

}  // namespace

std::optional<Character> first_character(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const auto first = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  if (length == 0) return Character{first, 1};
  if (length == 1 || length > 4 || length > text.size()) return std::nullopt;
  char32_t code = first & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xC0U) != 0x80U) return std::nullopt;
    code = (code << 6U) | (byte & 0x3FU);
  }
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < smallest.at(length) || code > 0x10FFFF || surrogate) return std::nullopt;
  return Character{code, length};
}

bool is_utf8(std::string_view text) {
  while (const std::optional<Character> character = first_character(text))
    text.remove_prefix(character->length);
  return text.empty();
}

std::string_view without_bom(std::string_view text, std::string_view what) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail(ErrorKind::invalid, "{} is UTF-16; save it as UTF-8", what);
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::u32string from_utf8(std::string_view text) {
  std::u32string codes;
  while (const std::optional<Character> character = first_character(text)) {
    codes += character->code;
    text.remove_prefix(character->length);
  }
  return codes;
}

std::string to_utf8(std::span<const char32_t> codes) {
  std::string text;
  for (const char32_t code : codes) {
    std::size_t length = 4;
    while (code < smallest.at(length)) --length;
    const unsigned lead = length == 1 ? 0 : 0xFF00U >> length;
    text += static_cast<char>(lead | (code >> (6 * (length - 1))));
    while (--length > 0) text += static_cast<char>(0x80U | ((code >> (6 * (length - 1))) & 0x3FU));
  }
  return text;
}

}  // namespace stagepipe

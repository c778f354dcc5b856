#include "base/utf8.h"

#include <boost/locale/encoding_utf.hpp>

#include "base/error.h"

namespace stagepipe {

namespace utf = boost::locale::utf;

std::optional<Character> first_character(std::string_view text) {
  const auto* next = text.begin();
  const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
  if (code == utf::illegal || code == utf::incomplete) return std::nullopt;
  return Character{code, static_cast<std::size_t>(next - text.begin())};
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
  return boost::locale::conv::utf_to_utf<char32_t>(text.begin(), text.end());
}

std::string to_utf8(std::span<const char32_t> codes) {
  std::string text;
  for (const char32_t code : codes) utf::utf_traits<char>::encode(code, std::back_inserter(text));
  return text;
}

}  // namespace stagepipe

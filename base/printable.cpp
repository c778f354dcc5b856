#include "base/printable.h"

#include <fmt/format.h>

#include "base/utf8.h"

namespace stagepipe {

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text).value_or(Character());
    if (character.code < 0x20 || (character.code >= 0x7F && character.code < 0xA0)) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    } else {
      result += text.substr(0, character.length);
      text.remove_prefix(character.length);
    }
  }
  return result;
}

std::string as_utf8(std::string_view name) {
  return is_utf8(name) ? std::string(name) : printable(name);
}

std::string quote(std::string_view name) {
  constexpr std::size_t max_bytes = 300;
  return "'" + printable(name.substr(0, max_bytes)) + (name.size() > max_bytes ? "...'" : "'");
}

}  // namespace stagepipe

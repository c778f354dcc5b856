#include "text/tokenizer/byte_spelling.h"

#include <array>
#include <charconv>

#include <fmt/format.h>

#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

// Printable bytes of Latin-1 stand for themselves, and the other 68 take U+0100 onwards.
struct ByteAlphabet {
  std::array<char32_t, 256> codes{};
  std::array<std::optional<char>, 256 + 68> bytes;

  constexpr ByteAlphabet() {
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      codes[byte] = visible ? byte : spare++;
      bytes[codes[byte]] = static_cast<char>(byte);
    }
  }
};

constexpr ByteAlphabet byte_alphabet;

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) {
    const char32_t code = byte_alphabet.codes[byte];
    if (code >= 0x80) spelling += static_cast<char>(0xC0U | code >> 6U);
    spelling += static_cast<char>(code < 0x80 ? code : 0x80U | (code & 0x3FU));
  }
  return spelling;
}

void spell_in_byte_alphabet(Editor& editor) {
  for (std::size_t at = 0; at < editor.text().size(); ++at)
    editor.replace(at, at + 1, to_byte_alphabet(editor.text().substr(at, 1)));
}

std::optional<std::string> from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (Rune rune{}; rune.end < spelling.size();) {
    rune = rune_at(spelling, rune.end);
    const auto byte =
        rune.code < byte_alphabet.bytes.size() ? byte_alphabet.bytes[rune.code] : std::nullopt;
    if (!byte) return std::nullopt;
    bytes += *byte;
  }
  return bytes;
}

std::string to_byte_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> from_byte_token(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>')
    return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace stagepipe::tokenizing

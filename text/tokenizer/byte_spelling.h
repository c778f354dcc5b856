#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/piece.h"

namespace stagepipe::tokenizing {

// The two ways in which a vocabulary spells bytes.

// GPT-2's alphabet, which has a printable character for each byte. Nothing for other characters.
[[nodiscard]] std::string to_byte_alphabet(std::string_view bytes);
void spell_in_byte_alphabet(Editor& editor);
[[nodiscard]] std::optional<std::string> from_byte_alphabet(std::string_view spelling);

// SentencePiece's tokens, such as "<0x0A>". Nothing for other tokens.
[[nodiscard]] std::string to_byte_token(unsigned char byte);
[[nodiscard]] std::optional<char> from_byte_token(std::string_view spelling);

}  // namespace stagepipe::tokenizing

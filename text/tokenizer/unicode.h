#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace stagepipe::tokenizing {

// Except where it says otherwise, all text in this namespace is UTF-8.

struct Rune {
  char32_t code;
  std::size_t begin;
  std::size_t end;
};

[[nodiscard]] Rune wide_rune_at(std::string_view text, std::size_t begin);

[[nodiscard]] inline Rune rune_at(std::string_view text, std::size_t begin) {
  const auto byte = static_cast<unsigned char>(text[begin]);
  return byte < 0x80 ? Rune{byte, begin, begin + 1} : wide_rune_at(text, begin);
}

[[nodiscard]] Rune rune_before(std::string_view text, std::size_t end);

template <class Visit>
void for_each_rune(std::string_view text, const Visit& visit) {
  for (Rune rune{}; rune.end < text.size();) {
    rune = rune_at(text, rune.end);
    visit(rune);
  }
}

// Where the run of characters that pass `test` ends.
template <class Test>
[[nodiscard]] std::size_t skip(std::string_view text, std::size_t begin, const Test& test) {
  while (begin < text.size()) {
    const Rune rune = rune_at(text, begin);
    if (!test(rune.code)) break;
    begin = rune.end;
  }
  return begin;
}

// Where the white space at the end begins.
[[nodiscard]] std::size_t trailing_space(std::string_view text);

[[nodiscard]] bool is_one_character(std::string_view text);
[[nodiscard]] std::string to_utf8(char32_t code);

// These two take any bytes. The length of the longest start that is whole characters:
[[nodiscard]] std::size_t valid_length(std::string_view bytes);
// For bytes that start with no whole character, how many of them could still begin one.
[[nodiscard]] std::size_t unfinished_length(std::string_view bytes);

// The classes that Hugging Face's components use.
[[nodiscard]] bool is_space(char32_t code);
[[nodiscard]] bool is_number(char32_t code);
[[nodiscard]] bool is_punctuation(char32_t code);
[[nodiscard]] bool is_old_punctuation(char32_t code);
[[nodiscard]] bool is_mark(char32_t code);
[[nodiscard]] bool is_bert_accent(char32_t code);
[[nodiscard]] bool is_bert_control(char32_t code);
[[nodiscard]] bool is_bert_ideograph(char32_t code);

[[nodiscard]] std::string to_lower(char32_t code);

// NFD, NFC, NFKD or NFKC.
[[nodiscard]] std::string normal_form(std::string_view text, bool compatible, bool composed);

}  // namespace stagepipe::tokenizing

#include "text/tokenizer/gpt2_words.h"

#include <array>
#include <cstdint>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

enum class Gpt2Class : std::uint8_t { letter, number, space, other };

Gpt2Class gpt2_class(char32_t code) {
  if (is_pattern_letter(code)) return Gpt2Class::letter;
  if (is_pattern_number(code)) return Gpt2Class::number;
  return is_space(code) ? Gpt2Class::space : Gpt2Class::other;
}

}  // namespace

std::size_t gpt2_word_end(std::string_view text, std::size_t begin) {
  static const auto table = [] {
    std::array<Gpt2Class, 0x10000> classes{};
    for (char32_t code = 0; code < classes.size(); ++code) classes[code] = gpt2_class(code);
    return classes;
  }();
  const auto class_of = [](char32_t code) {
    return code < table.size() ? table[code] : gpt2_class(code);
  };
  if (text[begin] == '\'') {
    for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"})
      if (text.substr(begin).starts_with(ending)) return begin + ending.size();
  }
  const Rune lead =
      rune_at(text, text[begin] == ' ' && begin + 1 < text.size() ? begin + 1 : begin);
  const Gpt2Class kind = class_of(lead.code);
  const std::size_t end =
      skip(text, lead.end, [&](char32_t code) { return class_of(code) == kind; });
  if (kind != Gpt2Class::space || end == text.size()) return end;
  // The last of several spaces goes with what follows.
  const std::size_t last = rune_before(text, end).begin;
  return last > begin ? last : end;
}

}  // namespace stagepipe::tokenizing

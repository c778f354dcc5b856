#include "text/tokenizer/gpt2_words.h"

#include <array>
#include <span>
#include <utility>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

enum class Gpt2Class : std::uint8_t { letter, number, other, blank, other_space };

Gpt2Class gpt2_class(char32_t code) {
  if (is_pattern_letter(code)) return Gpt2Class::letter;
  if (is_pattern_number(code)) return Gpt2Class::number;
  if (code == ' ') return Gpt2Class::blank;
  return is_space(code) ? Gpt2Class::other_space : Gpt2Class::other;
}

// But for contractions, a word starts at a character by its class and those of its neighbours.
bool starts_gpt2_word(Gpt2Class before, Gpt2Class own, Gpt2Class after) {
  const auto is_white = [](Gpt2Class kind) { return kind >= Gpt2Class::blank; };
  if (!is_white(before)) return own != before;
  return is_white(own) ? !is_white(after) : before != Gpt2Class::blank;
}

struct Gpt2Tables {
  Gpt2Tables() {
    for (char32_t code = 0; code < classes.size(); ++code) classes[code] = gpt2_class(code);
    for (unsigned three = 0; three < starts.size(); ++three) {
      const auto at = [&](unsigned shift) { return static_cast<Gpt2Class>(three >> shift & 7U); };
      starts[three] = starts_gpt2_word(at(6), at(3), at(0)) ? 1 : 0;
    }
  }

  std::array<Gpt2Class, 0x10000> classes{};
  std::array<std::uint8_t, 512> starts{};  // By three classes of three bits.
};

std::size_t join_contractions(std::string_view text, std::span<std::uint32_t> ends) {
  std::size_t count = 0;
  std::size_t begin = 0;
  for (std::size_t end : ends) {
    if (end <= begin) continue;
    if (text[begin] == '\'') {
      for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"})
        if (text.substr(begin).starts_with(ending)) end = begin + ending.size();
    }
    ends[count++] = static_cast<std::uint32_t>(begin = end);
  }
  return count;
}

}  // namespace

// It has no branch on a class, since the processor could not predict one.
std::size_t find_gpt2_words(std::string_view text, std::uint32_t* ends) {
  static const Gpt2Tables tables;
  const auto with_next = [](unsigned three, char32_t code) {
    return three << 3U | std::to_underlying(code < tables.classes.size() ? tables.classes[code]
                                                                         : gpt2_class(code));
  };
  std::size_t count = 0;
  Rune rune = rune_at(text, 0);
  unsigned three = with_next(0, rune.code);
  while (true) {
    const std::size_t own = rune.begin;
    const bool is_last = rune.end == text.size();
    if (!is_last) rune = rune_at(text, rune.end);
    three = with_next(three, is_last ? ' ' : rune.code);
    ends[count] = static_cast<std::uint32_t>(own);
    count += own > 0 ? tables.starts[three & 511U] : 0;
    if (is_last) break;
  }
  ends[count++] = static_cast<std::uint32_t>(text.size());
  return text.contains('\'') ? join_contractions(text, {ends, count}) : count;
}

}  // namespace stagepipe::tokenizing

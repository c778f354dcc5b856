#include "text/tokenizer/gpt2_words.h"

#include <algorithm>
#include <array>
#include <bit>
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

bool is_ascii(std::string_view text) {
  unsigned char all = 0;
  for (const unsigned char byte : text) all |= byte;
  return all < 0x80;
}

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

// It has no branch on a class, since the processor could not predict one. Starts gather as bits,
// since a store for each character would hold up the loads after it.
std::size_t find_gpt2_words(std::string_view text, std::uint32_t* ends) {
  static const Gpt2Tables tables;
  const auto with_next = [](unsigned three, char32_t code) {
    return three << 3U | std::to_underlying(code < tables.classes.size() ? tables.classes[code]
                                                                         : gpt2_class(code));
  };
  std::size_t count = 0;
  Rune rune = rune_at(text, 0);
  unsigned three = with_next(0, rune.code);
  while (rune.begin < text.size()) {
    const std::size_t first = rune.begin;
    std::uint64_t starts = 0;
    const auto step_to = [&](Rune next) {
      three = with_next(three, next.code);
      starts |= std::uint64_t{tables.starts[three & 511U]} << (rune.begin - first);
      rune = next;
    };
    if (first + 64 < text.size() && is_ascii({&text[first + 1], 64})) {
#pragma GCC unroll 64
      for (std::size_t at = first + 1; at <= first + 64; ++at)
        step_to({static_cast<unsigned char>(text[at]), at, at + 1});
    }
    while (rune.begin < std::min(first + 64, text.size()))
      step_to(rune.end < text.size() ? rune_at(text, rune.end) : Rune{' ', rune.end, rune.end});
    if (first == 0) starts &= ~std::uint64_t{1};
    for (; starts != 0; starts &= starts - 1)
      ends[count++] = static_cast<std::uint32_t>(first + std::countr_zero(starts));
  }
  ends[count++] = static_cast<std::uint32_t>(text.size());
  return text.contains('\'') ? join_contractions(text, {ends, count}) : count;
}

}  // namespace stagepipe::tokenizing

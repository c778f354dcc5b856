#include "text/tokenizer/gpt2_words.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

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

constexpr std::size_t block_bytes = 64;

using Bytes [[gnu::vector_size(16)]] = signed char;

// One for each of a comparison's results.
std::uint64_t bits_of(Bytes results) {
#ifdef __x86_64__
  return static_cast<unsigned>(_mm_movemask_epi8(std::bit_cast<__m128i>(results)));
#else
  const auto halves = std::bit_cast<std::array<std::uint64_t, 2> >(results);
  const auto gather = [](std::uint64_t half) {
    return (half & 0x8040201008040201U) * 0x0101010101010101U >> 56U;
  };
  return gather(halves[0]) | gather(halves[1]) << 8U;
#endif
}

// `starts_gpt2_word` for all but the two outer ones of a block's characters at once, as bits.
// Nothing unless they are ASCII.
std::optional<std::uint64_t> starts_in_block(const char* block) {
  std::uint64_t letters = 0;
  std::uint64_t numbers = 0;
  std::uint64_t blanks = 0;
  std::uint64_t whites = 0;
#pragma GCC unroll 4
  for (std::size_t at = 0; at < block_bytes; at += sizeof(Bytes)) {
    Bytes bytes{};
    std::memcpy(&bytes, block + at, sizeof bytes);
    if (bits_of(bytes < 0) != 0) return std::nullopt;
    letters |= bits_of(((bytes | 0x20) >= 'a') & ((bytes | 0x20) <= 'z')) << at;
    numbers |= bits_of((bytes >= '0') & (bytes <= '9')) << at;
    blanks |= bits_of(bytes == ' ') << at;
    whites |= bits_of((bytes == ' ') | ((bytes >= '\t') & (bytes <= '\r'))) << at;
  }
  const std::uint64_t changes = (letters ^ letters << 1U) | (numbers ^ numbers << 1U) | whites;
  const std::uint64_t after_white = (whites & ~(whites >> 1U)) | (~whites & ~(blanks << 1U));
  const std::uint64_t starts = (changes & ~(whites << 1U)) | (after_white & whites << 1U);
  return starts >> 1U & UINT64_MAX >> 2U;
}

// The same for the characters from `begin` on that start before `end`, which then moves past them.
std::uint64_t starts_of_runes(std::string_view text, std::size_t begin, std::size_t& end) {
  static const Gpt2Tables tables;
  const auto with_next = [](unsigned three, char32_t code) {
    return three << 3U | std::to_underlying(code < tables.classes.size() ? tables.classes[code]
                                                                         : gpt2_class(code));
  };
  std::uint64_t starts = 0;
  Rune rune = rune_at(text, begin);
  unsigned three = with_next(with_next(0, rune_before(text, begin).code), rune.code);
  while (rune.begin < end) {
    const std::size_t own = rune.begin;
    rune = rune.end < text.size() ? rune_at(text, rune.end) : Rune{' ', rune.end, rune.end};
    three = with_next(three, rune.code);
    starts |= std::uint64_t{tables.starts[three & 511U]} << (own - begin);
  }
  end = rune.begin;
  return starts;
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

// It has no branch on a class, since the processor could not predict one.
std::size_t find_gpt2_words(std::string_view text, std::uint32_t* ends) {
  std::size_t count = 0;
  for (std::size_t begin = rune_at(text, 0).end, end = 0; begin < text.size(); begin = end) {
    end = std::min(begin + block_bytes - 2, text.size());
    const std::optional<std::uint64_t> quick =
        end < text.size() ? starts_in_block(&text[begin - 1]) : std::nullopt;
    for (std::uint64_t starts = quick ? *quick : starts_of_runes(text, begin, end); starts != 0;
         starts &= starts - 1)
      ends[count++] = static_cast<std::uint32_t>(begin + std::countr_zero(starts));
  }
  ends[count++] = static_cast<std::uint32_t>(text.size());
  return text.contains('\'') ? join_contractions(text, {ends, count}) : count;
}

}  // namespace stagepipe::tokenizing

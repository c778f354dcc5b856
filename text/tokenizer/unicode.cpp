#include "text/tokenizer/unicode.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include <utf8proc.h>

#include "base/error.h"

namespace stagepipe::tokenizing {
namespace {

using CodeRange = std::pair<char32_t, char32_t>;

// Hugging Face's StripAccents has the tables of Unicode 9, and its BertNormalizer and Punctuation
// those of Unicode 8. These ranges hold all that a class has gained since, and nothing that it had.
// clang-format off
constexpr auto marks_since_9 = std::to_array<CodeRange>({
    {0x7FD, 0x7FD}, {0x897, 0x8D3}, {0x9FE, 0x9FE}, {0xAFA, 0xAFF}, {0xB55, 0xB55}, {0xC04, 0xC3C},
    {0xCF3, 0xD00}, {0xD3B, 0xD3C}, {0xD81, 0xD81}, {0xEBA, 0xEBA}, {0xECE, 0xECE},
    {0x1715, 0x1715}, {0x180F, 0x180F}, {0x1ABF, 0x1AEB}, {0x1CF7, 0x1CF7}, {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C}, {0xA8FF, 0xA8FF}, {0x10D24, 0x10F85}, {0x11070, 0x11074}, {0x110C2, 0x110C2},
    {0x11145, 0x11146}, {0x111C9, 0x111C9}, {0x111CE, 0x111CF}, {0x11241, 0x11241},
    {0x1133B, 0x1133B}, {0x113B8, 0x113E2}, {0x1145E, 0x1145E}, {0x1182C, 0x11B67},
    {0x11D31, 0x1612F}, {0x16F4F, 0x16F4F}, {0x16F7F, 0x16F87}, {0x16FE4, 0x16FF1},
    {0x1CF00, 0x1CF46}, {0x1E08F, 0x1E6F5}});
constexpr auto more_nonspacing_since_8 = std::to_array<CodeRange>({
    {0x8D4, 0x8E1}, {0x1885, 0x1886}, {0x1DFB, 0x1DFB}, {0xA8C5, 0xA8C5}, {0xA9BD, 0xA9BD},
    {0x1123E, 0x1123E}, {0x11438, 0x11446}, {0x11C30, 0x11CB6}, {0x1E000, 0x1E02A},
    {0x1E944, 0x1E94A}});
constexpr auto formats_since_8 = std::to_array<CodeRange>({
    {0x890, 0x8E2}, {0x110CD, 0x110CD}, {0x13430, 0x1343F}});
constexpr auto punctuation_since_8 = std::to_array<CodeRange>({
    {0x61D, 0x61D}, {0x9FD, 0xA76}, {0xC77, 0xC84}, {0x1B4E, 0x1B4F}, {0x1B7D, 0x1B7F},
    {0x2E43, 0x2E5D}, {0x10D6E, 0x10F89}, {0x113D4, 0x1145D}, {0x11660, 0x116B9},
    {0x1183B, 0x11FFF}, {0x12FF1, 0x12FF2}, {0x16D6D, 0x16FE2}, {0x1E5FF, 0x1E95F}});
constexpr auto bert_ideographs = std::to_array<CodeRange>({
    {0x3400, 0x4DBF}, {0x4E00, 0x9FFF}, {0xF900, 0xFAFF}, {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F},
    {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}});
// clang-format on

bool in_ranges(char32_t code, std::span<const CodeRange> ranges) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::second);
  return range != ranges.end() && range->first <= code;
}

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

// Not positive if `bytes` start with no whole character.
utf8proc_ssize_t read_code(std::string_view bytes, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                          std::ssize(bytes), &code);
}

}  // namespace

Rune wide_rune_at(std::string_view text, std::size_t begin) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = read_code(text.substr(begin), code);
  check_invariant(length > 0);
  return {static_cast<char32_t>(code), begin, begin + length};
}

Rune rune_before(std::string_view text, std::size_t end) {
  std::size_t begin = end - 1;
  while ((text[begin] & 0xC0) == 0x80) --begin;
  return rune_at(text, begin);
}

std::size_t trailing_space(std::string_view text) {
  std::size_t end = text.size();
  while (end > 0 && is_space(rune_before(text, end).code)) end = rune_before(text, end).begin;
  return end;
}

bool is_one_character(std::string_view text) {
  return !text.empty() && rune_at(text, 0).end == text.size();
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

std::size_t valid_length(std::string_view bytes) {
  std::size_t end = 0;
  for (utf8proc_int32_t code = 0; end < bytes.size();) {
    const utf8proc_ssize_t length =
        (bytes[end] & 0x80) == 0 ? 1 : read_code(bytes.substr(end), code);
    if (length <= 0) break;
    end += length;
  }
  return end;
}

std::size_t unfinished_length(std::string_view bytes) {
  // If anything completes a character, the lowest or the highest continuation bytes do.
  for (std::size_t length = std::min(bytes.size(), 3UZ); length > 0; --length) {
    for (const char* padding : {"\x80\x80\x80", "\xBF\xBF\xBF"})
      if (valid_length(std::string(bytes.substr(0, length)) + padding) > 0) return length;
  }
  return 0;
}

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_number(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_punctuation(char32_t code) {
  if (code >= 0x80) return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
  return code > ' ' && code < 0x7F && !is_number(code) && (code | 0x20U) - 'a' >= 26;
}

bool is_old_punctuation(char32_t code) {
  return code == 0x166D || code == 0x111C9 ||  // A symbol and a mark since.
         (is_punctuation(code) && !in_ranges(code, punctuation_since_8));
}

bool is_mark(char32_t code) {
  return code == 0x1CF2 || code == 0x1CF3 ||  // Letters since.
         (in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) &&
          !in_ranges(code, marks_since_9));
}

bool is_bert_accent(char32_t code) {
  return code == 0x1734 || code == 0x1171E ||  // Spacing marks since.
         (code >= 0x300 && utf8proc_category(code) == UTF8PROC_CATEGORY_MN &&
          !in_ranges(code, marks_since_9) && !in_ranges(code, more_nonspacing_since_8));
}

bool is_bert_control(char32_t code) {
  if (code < 0x7F) return code < ' ' && code != '\t' && code != '\n' && code != '\r';
  return code == 0xFFFD || (in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) &&
                            !in_ranges(code, formats_since_8));
}

bool is_bert_ideograph(char32_t code) { return code >= 0x3400 && in_ranges(code, bert_ideographs); }

std::string to_lower(char32_t code) {
  // The one character whose lower case is two.
  return code == 0x130 ? "i\u0307" : to_utf8(utf8proc_tolower(code));
}

std::string normal_form(std::string_view text, bool compatible, bool composed) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                     (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  for_each_rune(text, [&](Rune rune) {
    std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the most.
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(rune.code, parts.data(), parts.size(), options, nullptr);
    check_invariant(count >= 0 && count <= std::ssize(parts));
    codes.append_range(std::span(parts).first(count));
  });
  // utf8proc's own ordering takes quadratic time on a run of marks.
  const auto order = [](auto code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, order);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, order);
    run = end == run ? end + 1 : end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string result;
  for (const utf8proc_int32_t code : codes) result += to_utf8(code);
  return result;
}

}  // namespace stagepipe::tokenizing

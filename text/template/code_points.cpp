#include "text/template/code_points.h"

#include <array>

#include <utf8proc.h>

#include "base/error.h"
#include "text/template/budget.h"

namespace stagepipe::jinja {
namespace {

bool in_categories(std::int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool is_cased(std::int32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT) ||
         utf8proc_tolower(code) != code || utf8proc_toupper(code) != code;
}

bool is_case_ignorable(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:\u00B7\u0387\u2018\u2019").contains(static_cast<char32_t>(code));
}

// Whether a word goes on at the start of `text`, or backwards from its end.
bool touches_word(std::string_view text, bool backwards) {
  while (!text.empty()) {
    const auto [code, size] = backwards ? last_code_point(text) : first_code_point(text);
    if (!is_case_ignorable(code)) return is_cased(code);
    text = text.substr(backwards ? 0 : size, text.size() - size);
  }
  return false;
}

// İ keeps its dot, and Σ has another form at the end of a word.
std::string lower_of(std::int32_t code, std::string_view before, std::string_view after) {
  if (code == 0x130) return "i\u0307";
  if (code == 0x3A3 && touches_word(before, true) && !touches_word(after, false)) return "ς";
  return encode(utf8proc_tolower(code));
}

// Some letters become several, such as ß. They are those whose folded form has several.
std::string upper_of(std::int32_t code, bool title) {
  std::array<std::int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU)
    return encode(title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  const bool subscript_iota = folded[count - 1] == 0x3B9;
  if (title && subscript_iota && utf8proc_category(utf8proc_totitle(code)) == UTF8PROC_CATEGORY_LT)
    return encode(utf8proc_totitle(code));
  if (title && subscript_iota) folded[count - 1] = U'\u0345';
  std::string result;
  bool raise = true;
  for (int i = 0; i < count; ++i) {
    result += encode(raise ? utf8proc_toupper(folded[i]) : folded[i]);
    if (title && is_cased(folded[i])) raise = false;
  }
  return result;
}

}  // namespace

CodePoint first_code_point(std::string_view text) {
  spend_on_bytes(2);
  std::int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? CodePoint{code, static_cast<std::size_t>(size)} : CodePoint{-1, 1};
}

CodePoint last_code_point(std::string_view text) {
  for (std::size_t size = 1; size <= 4 && size <= text.size(); ++size) {
    const CodePoint point = first_code_point(text.substr(text.size() - size));
    if (point.code >= 0 && point.size == size) return point;
  }
  return {-1, 1};
}

std::size_t count_code_points(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(first_code_point(text).size);
  return count;
}

std::size_t skip_code_points(std::string_view text, std::size_t count) {
  std::size_t size = 0;
  for (; count > 0 && size < text.size(); --count) size += first_code_point(text.substr(size)).size;
  return size;
}

std::string encode(std::int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_space(std::int32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85 ||
         in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(std::int32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(std::int32_t code) {
  if (code > 0x7F && in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO))
    fail(ErrorKind::unsupported, "the numeral {} is not supported", encode(code));
  return code >= '0' && code <= '9';
}

bool is_printable(std::int32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

String change_case(const String& text, Case wanted) {
  const std::string_view bytes = text.view();
  String result;
  bool in_word = false;
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [code, size] = first_code_point(bytes.substr(at));
    if (code < 0) {
      result.append(text.part(at, size));
    } else if (wanted == Case::lower || in_word) {
      result.append(lower_of(code, bytes.substr(0, at), bytes.substr(at + size)),
                    text.from_user(at));
    } else {
      result.append(upper_of(code, wanted != Case::upper), text.from_user(at));
    }
    in_word = wanted == Case::capitalized || (wanted == Case::title && is_cased(code));
    at += size;
  }
  return result;
}

bool has_case(std::string_view text, Case wanted) {
  bool any = false;
  while (!text.empty()) {
    const auto [code, size] = first_code_point(text);
    text.remove_prefix(size);
    if (!is_cased(code)) continue;
    const utf8proc_category_t category = utf8proc_category(code);
    const bool upper = category == UTF8PROC_CATEGORY_LU || utf8proc_tolower(code) != code;
    if (category == UTF8PROC_CATEGORY_LT || upper != (wanted == Case::upper)) return false;
    any = true;
  }
  return any;
}

}  // namespace stagepipe::jinja

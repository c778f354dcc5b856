#include "text/tokenizer/pattern.h"

#include <array>
#include <mutex>

#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

const OnigUChar* onig_bytes(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

OnigEncoding onig_utf8() {
  static std::once_flag once;
  std::call_once(once, [] {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
    onig_set_parse_depth_limit(max_pattern_depth);
  });
  return ONIG_ENCODING_UTF8;
}

std::string onig_message(int status, OnigErrorInfo info = {}) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  const int length = onig_error_code_to_str(text.data(), status, &info);
  return printable(std::string(text.begin(), text.begin() + length));
}

int onig_property(std::string name) {
  auto* begin = reinterpret_cast<OnigUChar*>(name.data());
  return onig_utf8()->property_name_to_ctype(onig_utf8(), begin, begin + name.size());
}

bool has_property(char32_t code, int property) {
  return ONIGENC_IS_CODE_CTYPE(ONIG_ENCODING_UTF8, code, property) != 0;
}

// Anchors, possessive counts and the flags m and s mean something else there than in Oniguruma.
void check_fancy_regex(std::string_view regex) {
  static const Pattern parts(
      R"(\\[pPx]\{[^}]*+\}|\\.|\[(?:\\.|[^\]\\])*+\]|[$^]|\}\+|\(\?[a-z-]*[ms])");
  Budget budget(regex.size());
  parts.find_all(regex, budget, [&](std::size_t begin, std::size_t end) {
    if (regex[begin] == '\\' || regex[begin] == '[') return;
    fail(ErrorKind::unsupported, "{} is not supported in a pattern whose syntax is fancy_regex",
         quote(regex.substr(begin, end - begin)));
  });
}

}  // namespace

Pattern::Pattern(const Setting& setting) {
  const Setting regex = setting["Regex"];
  if (!regex) {
    source_ = setting["String"].text();
    if (source_.empty()) compile();
    return;
  }
  source_ = (regex.is_text() ? regex : regex["pattern"]).text(max_pattern_bytes);
  compile();
  if (regex.is_text() || regex["syntax"].text() == "oniguruma") return;
  if (regex["syntax"].text() != "fancy_regex") regex["syntax"].refuse();
  check_fancy_regex(source_);
}

Pattern::Pattern(std::string_view regex) : source_(regex) { compile(); }

void Pattern::compile() {
  // Compiling these can take exponential time.
  if (source_.contains("\\g<") || source_.contains("\\g'"))
    fail(ErrorKind::unsupported, "the pattern {} calls a group, with \\g", quote(source_));
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const OnigUChar* begin = onig_bytes(source_.data());
  const int status = onig_new(&regex, begin, begin + source_.size(), ONIG_OPTION_NONE, onig_utf8(),
                              ONIG_SYNTAX_RUBY, &info);
  if (status != ONIG_NORMAL)
    fail(ErrorKind::invalid, "the pattern {}: {}", quote(source_), onig_message(status, info));
  regex_.reset(regex, onig_free);
}

void Pattern::find_all(std::string_view text, Budget& budget, const Found& found) const {
  if (text.empty()) return;
  if (!regex_) {
    for (std::size_t at = 0; (at = text.find(source_, at)) != std::string_view::npos;
         at += source_.size())
      found(at, at + source_.size());
    return;
  }
  const auto free_region = [](OnigRegion* region) { onig_region_free(region, 1); };
  const std::unique_ptr<OnigRegion, decltype(free_region)> region(onig_region_new());
  const std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits(onig_new_match_param(),
                                                                          onig_free_match_param);
  if (!region || !limits) throw std::bad_alloc();
  onig_set_match_stack_limit_size_of_match_param(limits.get(), max_pattern_stack);
  onig_set_retry_limit_in_match_of_match_param(limits.get(), 0);

  const OnigUChar* first = onig_bytes(text.begin());
  const OnigUChar* last = first + text.size();
  // A search cannot be interrupted, so it starts again with twice the steps while there is time.
  const auto search = [&](std::size_t from) {
    int status = ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER;
    for (unsigned long steps = 256; status == ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER; steps *= 2) {
      budget.check_time();
      onig_set_retry_limit_in_search_of_match_param(limits.get(), steps);
      status = onig_search_with_param(regex_.get(), first, last, first + from, last, region.get(),
                                      ONIG_OPTION_NONE, limits.get());
    }
    if (status < ONIG_MISMATCH)
      fail(ErrorKind::does_not_fit, "the pattern {}: {}", quote(source_), onig_message(status));
    return status != ONIG_MISMATCH;
  };
  const auto inside_character = [&](std::size_t at) {
    return at < text.size() && (text[at] & 0xC0) == 0x80;
  };
  for (std::size_t from = 0, last_end = std::string_view::npos; search(from);) {
    const std::size_t begin = region->beg[0];
    const std::size_t end = region->end[0];
    // Escapes for single bytes, and \K in a look-behind, can do these.
    if (begin < from || end < begin || inside_character(begin) || inside_character(end))
      fail(ErrorKind::invalid, "the pattern {} matches out of place", quote(source_));
    if (end != last_end) found(begin, end);
    if (end == text.size()) break;
    from = begin == end ? rune_at(text, end).end : end;
    last_end = end;
  }
}

bool is_pattern_letter(char32_t code) {
  static const int letter = onig_property("L");
  return has_property(code, letter);
}

bool is_pattern_number(char32_t code) {
  static const int number = onig_property("N");
  return has_property(code, number);
}

bool is_pattern_word(char32_t code) {
  // Oniguruma's own class has the fractions and superscripts of Latin-1, and lacks the joiners.
  static const int word = onig_property("Word");
  if (code >= 0x80 && code < 0x100) return is_pattern_letter(code);
  return code == 0x200C || code == 0x200D || has_property(code, word);
}

}  // namespace stagepipe::tokenizing

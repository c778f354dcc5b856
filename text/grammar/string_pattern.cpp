#include "text/grammar/string_pattern.h"

#include <map>

#include <boost/json/serialize.hpp>
#include <xgrammar/grammar.h>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe {
namespace {

// The start of a negated class that has nothing that JSON must escape.
constexpr std::string_view all_but = R"([^\x00-\x1f"\\)";

std::string in_printable_ascii(std::string_view pattern) {
  std::string ascii;
  bool is_escaped = false;
  tokenizing::for_each_rune(pattern, [&](tokenizing::Rune rune) {
    if (rune.code >= ' ' && rune.code <= '~')
      ascii += static_cast<char>(rune.code);
    else
      ascii += fmt::format("{}u{{{:x}}}", is_escaped ? "" : "\\", std::uint32_t{rune.code});
    is_escaped = !is_escaped && rune.code == '\\';
  });
  return ascii;
}

bool must_be_escaped_in_json(std::string_view piece) {
  const auto last = static_cast<unsigned char>(piece.back());
  return last < ' ' || last == '"' ||
         (piece.size() == 2 && piece[0] == '\\' &&
          std::string_view(R"(\nrtfv0)").contains(piece[1]));
}

struct WholePattern {
  std::string text;
  bool needs_escape = false;
  bool may_match_escape = false;  // Through a class, or a character that is given by its number.
};

using Spellings = std::map<std::string_view, std::string_view>;

// Validators do not agree on which characters beyond ASCII are spaces, digits and letters. So a
// class gets only those that all put in it, and a negated one loses those that any does. None of
// the first must be escaped in JSON.
std::string spelled_out(std::string_view piece, bool is_in_class, bool is_negated) {
  static const Spellings certain{
      {R"(\s)", " "},
      {R"(\S)", R"(!#-\x5b\x5d-~\u00a1-\u167f\u1681-\u1fff\u200b-\u2027\u2030-\u205e\u2060-\u2fff)"
                R"(\u3001-\ud7ff\ue000-\ufefe\uff00-\u{10ffff})"},
      {R"(\D)", R"( !#-/:-\x5b\x5d-\u065f\u3000-\ua61f\uac00-\ud7a3)"},
      {R"(\W)", R"( !#-/:-@`{-~^)"}};
  static const Spellings possible{
      {R"(\s)", R"( \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff)"},
      {R"(\d)", R"(0-9\u0660-\u2fff\ua620-\uabff\ud7a4-\u{10ffff})"},
      {R"(\w)", R"(0-9A-Z_a-z\u0080-\u{10ffff})"}};
  if (!is_in_class && piece == ".") return fmt::format(R"({}\u2028\u2029])", all_but);
  if (!is_in_class && piece == "[^") return std::string(all_but);
  const Spellings& spellings = is_negated ? possible : certain;
  const auto found = spellings.find(piece);
  if (found == spellings.end()) return std::string(piece);
  return is_in_class ? std::string(found->second) : fmt::format("[{}]", found->second);
}

// xgrammar matches the whole string, and some of its ways take a wildcard for any byte at all.
WholePattern whole_string_pattern(std::string_view pattern) {
  const bool has_start = pattern.starts_with('^');
  bool has_end = false;
  bool is_in_class = false;
  bool is_negated = false;
  WholePattern safe;
  for (pattern.remove_prefix(has_start ? 1 : 0); !pattern.empty();) {
    const std::string_view piece =
        pattern.substr(0, pattern.starts_with('\\') || pattern.starts_with("[^") ? 2 : 1);
    pattern.remove_prefix(piece.size());
    has_end = piece == "$" && pattern.empty();
    if (!is_in_class) is_negated = piece == "[^";
    safe.needs_escape |= !is_in_class && must_be_escaped_in_json(piece);
    safe.may_match_escape |=
        piece == "[" || piece == R"(\x)" || piece == R"(\u)" || piece == R"(\c)";
    const std::string spelling = spelled_out(piece, is_in_class, is_negated);
    if (!has_end) safe.text += spelling;
    if (spelling != piece && (is_in_class || is_negated) && pattern.starts_with('-'))
      safe.text += '\\';
    is_in_class = piece.starts_with('[') || (is_in_class && piece != "]");
  }
  // With no anchor at all, a whole match is what people mean, and it is valid.
  const std::string anything = has_start == has_end ? "" : fmt::format("{}]*", all_but);
  safe.text = in_printable_ascii(
      fmt::format("{}({}){}", has_start ? "" : anything, safe.text, has_end ? "" : anything));
  return safe;
}

// Only where xgrammar makes an automaton of a pattern does it leave out what JSON must escape. It
// makes none of one that is not printable ASCII, is huge, or of which nothing would be left.
bool becomes_an_automaton(const std::string& pattern) {
  const boost::json::object alone{{"type", "string"}, {"pattern", pattern}};
  return xgrammar::Grammar::FromJSONSchema(serialize(alone))
      .ToString()
      .contains(", json_string=true)");
}

}  // namespace

std::string enforceable_pattern(std::string_view pattern) {
  constexpr std::size_t max_bytes = 4096;
  if (pattern.size() > max_bytes)
    fail(ErrorKind::invalid, "a pattern may have {} bytes at most", max_bytes);
  WholePattern safe = whole_string_pattern(pattern);
  if (!safe.needs_escape && (!safe.may_match_escape || becomes_an_automaton(safe.text)))
    return std::move(safe.text);
  fail(
      ErrorKind::unsupported,
      "the pattern {} cannot be enforced: it needs a quote, a backslash or a control character, or "
      "is too complex; leave it out",
      quote(pattern.substr(0, 100)));
}

}  // namespace stagepipe

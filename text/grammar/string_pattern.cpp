#include "text/grammar/string_pattern.h"

#include <map>

#include <boost/json/serialize.hpp>
#include <xgrammar/grammar.h>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe {
namespace {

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

// xgrammar matches the whole string, and some of its ways take a wildcard for any byte at all.
std::string whole_string_pattern(std::string_view pattern) {
  const std::string all_but = R"([^\x00-\x1f"\\)";
  const std::map<std::string_view, std::string> wildcards{{".", all_but + "]"},
                                                          {R"(\S)", all_but + " ]"},
                                                          {R"(\D)", all_but + "0-9]"},
                                                          {R"(\W)", R"([ !#-/:-@^`{-~])"},
                                                          {R"(\s)", " "},
                                                          {"[^", all_but}};
  const bool has_start = pattern.starts_with('^');
  bool has_end = false;
  bool is_in_class = false;
  bool is_negated = false;
  std::string safe;
  for (pattern.remove_prefix(has_start ? 1 : 0); !pattern.empty();) {
    const std::string_view piece =
        pattern.substr(0, pattern.starts_with('\\') || pattern.starts_with("[^") ? 2 : 1);
    pattern.remove_prefix(piece.size());
    has_end = piece == "$" && pattern.empty();
    if (!is_in_class) is_negated = piece == "[^";
    // Validators do not agree on what else is a space.
    const bool stays = is_in_class && (is_negated || piece != R"(\s)");
    const auto wildcard = stays ? wildcards.end() : wildcards.find(piece);
    if (!has_end) safe += wildcard != wildcards.end() ? wildcard->second : piece;
    if (wildcard != wildcards.end() && (is_in_class || is_negated) && pattern.starts_with('-'))
      safe += '\\';
    is_in_class = piece.starts_with('[') || (is_in_class && piece != "]");
  }
  // With no anchor at all, a whole match is what people mean, and it is valid.
  const std::string anything = has_start == has_end ? "" : all_but + "]*";
  return fmt::format("{}({}){}", has_start ? "" : anything, safe, has_end ? "" : anything);
}

}  // namespace

// Only where xgrammar makes an automaton of a pattern does it leave out what JSON must escape. It
// makes none of one that is not printable ASCII, or of which nothing would be left.
std::string enforceable_pattern(std::string_view pattern) {
  constexpr std::size_t max_bytes = 4096;
  if (pattern.size() > max_bytes)
    fail(ErrorKind::invalid, "a pattern may have {} bytes at most", max_bytes);
  std::string safe = in_printable_ascii(whole_string_pattern(pattern));
  const boost::json::object alone{{"type", "string"}, {"pattern", safe}};
  if (xgrammar::Grammar::FromJSONSchema(serialize(alone))
          .ToString()
          .contains(", json_string=true)"))
    return safe;
  fail(
      ErrorKind::unsupported,
      "the pattern {} cannot be enforced: it needs a quote, a backslash or a control character, or "
      "is too complex; leave it out",
      quote(pattern.substr(0, 100)));
}

}  // namespace stagepipe

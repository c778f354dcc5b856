#include "text/grammar/escapes.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include <boost/algorithm/string/replace.hpp>

namespace stagepipe {
namespace {

constexpr std::string_view escaped_letters = R"("\/bfnrt)";

// Returns how many steps to roll back to undo it, or nothing if the bytes do not fit.
std::optional<int> feed_with_escapes(xgrammar::GrammarMatcher& matcher, std::string_view bytes,
                                     bool& is_open) {
  int steps = 0;
  for (const char byte : bytes) {
    if (std::exchange(is_open, false)) {
      if (escaped_letters.contains(byte)) continue;
    } else if (matcher.AcceptString({byte})) {
      ++steps;
      continue;
    } else if (byte == '\\' && matcher.AcceptString({Escapes::placeholder})) {
      ++steps;
      is_open = true;
      continue;
    }
    matcher.Rollback(steps);
    return std::nullopt;
  }
  return steps;
}

// Whether it has a backslash, and each starts an escape of JSON's.
bool opens_escapes(std::string_view bytes) {
  for (std::size_t at = 0; (at = bytes.find('\\', at)) < bytes.size() - 1; at += 2) {
    if (!escaped_letters.contains(bytes[at + 1])) return false;
  }
  return bytes.contains('\\');
}

bool would_fit(xgrammar::GrammarMatcher& matcher, std::string_view bytes, bool is_open) {
  const std::optional<int> steps = feed_with_escapes(matcher, bytes, is_open);
  if (steps) matcher.Rollback(*steps);
  return steps.has_value();
}

}  // namespace

// Its own class also takes control characters, which JSON does not.
void Escapes::make_room_in(std::string& rules) {
  boost::replace_all(rules, R"([^\"\\\r\n])", R"([^\"\\\u0000\u0002-\u001f])");
}

// A token that goes on with a word after an escape's letter is left out: there are thousands.
Escapes::Escapes(const std::vector<std::string>& tokens) {
  for (const auto& [token, bytes] : std::views::enumerate(tokens)) {
    if (bytes.contains('\\') || bytes.starts_with('"') ||
        (bytes.size() == 1 && escaped_letters.contains(bytes)))
      candidates_.emplace_back(token, bytes, opens_escapes(bytes));
  }
}

bool Escapes::accept(xgrammar::GrammarMatcher& matcher, std::int64_t token, bool& is_open) const {
  const auto found = std::ranges::lower_bound(candidates_, token, {}, &Candidate::token);
  bool is_open_after = is_open;
  if (found == candidates_.end() || found->token != token ||
      !feed_with_escapes(matcher, found->bytes, is_open_after))
    return false;
  is_open = is_open_after;
  return true;
}

void Escapes::allow(xgrammar::GrammarMatcher& matcher, bool is_open, std::string& bits) const {
  if (!is_open && !would_fit(matcher, {&placeholder, 1}, false)) return;
  for (const auto& [token, bytes, opens] : candidates_) {
    if (!(is_open ? escaped_letters.contains(bytes.front()) : opens)) continue;
    const unsigned bit = 1U << static_cast<unsigned>(token % 8);
    const auto old = static_cast<unsigned char>(bits[token / 8]);
    if ((old & bit) == 0 && would_fit(matcher, bytes, is_open))
      bits[token / 8] = static_cast<char>(old | bit);
  }
}

}  // namespace stagepipe

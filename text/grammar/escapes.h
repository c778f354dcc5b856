#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <xgrammar/matcher.h>

namespace stagepipe {

// Escapes in strings of bounded length. xgrammar is quick there only if the string is a run of one
// class of characters, which leaves no room for them: with them, a token takes a second. So that
// class has a placeholder, which no token spells, and each escape is matched as that.
class Escapes {
 public:
  static constexpr char placeholder = '\1';

  // Changes such strings' class in xgrammar's rules for a schema.
  static void make_room_in(std::string& rules);

  explicit Escapes(const std::vector<std::string>& tokens);

  // `is_open` says whether the text ends in the backslash of an escape. False, with nothing
  // changed, if the token does not fit.
  [[nodiscard]] bool accept(xgrammar::GrammarMatcher& matcher, std::int64_t token,
                            bool& is_open) const;
  // Sets the bits of the tokens that fit only by an escape.
  void allow(xgrammar::GrammarMatcher& matcher, bool is_open, std::string& bits) const;

 private:
  struct Candidate {
    std::int64_t token;
    std::string bytes;
    bool opens_escapes;
  };

  std::vector<Candidate> candidates_;  // In order. They hold a backslash, or can end an escape.
};

}  // namespace stagepipe

#include "text/grammar/utf8_guard.h"

#include <algorithm>

namespace stagepipe {
namespace {

struct Utf8Step {
  Utf8Guard::State from;
  unsigned char lowest;
  unsigned char highest;
  Utf8Guard::State to;
};

// States 1 to 3 await that many bytes; the others come after a first byte that narrows the second.
constexpr std::array<Utf8Step, 16> utf8_steps{{{0, 0x00, 0x7F, 0},
                                               {0, 0xC2, 0xDF, 1},
                                               {0, 0xE0, 0xE0, 4},
                                               {0, 0xE1, 0xEC, 2},
                                               {0, 0xED, 0xED, 5},
                                               {0, 0xEE, 0xEF, 2},
                                               {0, 0xF0, 0xF0, 6},
                                               {0, 0xF1, 0xF3, 3},
                                               {0, 0xF4, 0xF4, 7},
                                               {1, 0x80, 0xBF, 0},
                                               {2, 0x80, 0xBF, 1},
                                               {3, 0x80, 0xBF, 2},
                                               {4, 0xA0, 0xBF, 1},
                                               {5, 0x80, 0x9F, 1},
                                               {6, 0x90, 0xBF, 2},
                                               {7, 0x80, 0x8F, 2}}};
constexpr Utf8Guard::State not_utf8 = 0xFF;

Utf8Guard::State after_byte(Utf8Guard::State state, unsigned char byte) {
  for (const Utf8Step& step : utf8_steps) {
    if (step.from == state && step.lowest <= byte && byte <= step.highest) return step.to;
  }
  return not_utf8;
}

}  // namespace

Utf8Guard::Utf8Guard(const std::vector<std::string>& tokens) {
  for (State state = 0; state < state_count; ++state) {
    std::string& bits = allowed_.at(state);
    bits.resize((tokens.size() + 7) / 8);
    for (std::size_t token = 0; token < tokens.size(); ++token) {
      const State next = std::ranges::fold_left(tokens[token], state, after_byte);
      next_.at(state).push_back(next);
      if (next != not_utf8) bits[token / 8] = static_cast<char>(bits[token / 8] | 1 << token % 8);
    }
  }
}

void Utf8Guard::narrow(State state, std::string& bits) const {
  const std::string& allowed = allowed_.at(state);
  bits.resize(allowed.size());
  for (std::size_t i = 0; i < bits.size(); ++i) bits[i] = static_cast<char>(bits[i] & allowed[i]);
}

}  // namespace stagepipe

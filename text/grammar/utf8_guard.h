#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace stagepipe {

// Which tokens keep a text valid UTF-8. xgrammar's negated classes also take overlong forms and
// surrogates, each of which a client would read as several characters.
class Utf8Guard {
 public:
  using State = std::uint8_t;  // 0 between characters.

  explicit Utf8Guard(const std::vector<std::string>& tokens);

  // The token must be one that `narrow` leaves.
  [[nodiscard]] State after(State state, std::size_t token) const {
    return next_.at(state).at(token);
  }
  // `bits` has one for each token.
  void narrow(State state, std::string& bits) const;

 private:
  static constexpr State state_count = 8;

  std::array<std::vector<State>, state_count> next_;
  std::array<std::string, state_count> allowed_;
};

}  // namespace stagepipe

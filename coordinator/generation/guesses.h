#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "stagepipe/generation.h"

namespace stagepipe {

// The tokens that are guessed to follow a generation's, and how often such guesses have been right.
class Guesses {
 public:
  static constexpr std::size_t most = 32;

  [[nodiscard]] const Tokens& tokens() const { return tokens_; }
  [[nodiscard]] std::size_t size() const { return tokens_.size(); }
  // That this guess is right, if all before it are. Past the last: that a new one would be.
  [[nodiscard]] double chance(std::size_t index) const;
  // That the first so many all are.
  [[nodiscard]] double chance_of_first(std::size_t count) const;
  [[nodiscard]] double usual_chance() const { return usual_; }

  // `confidence` is the draft model's own probability for it.
  void add_drafted(std::int64_t token, double confidence);
  // Guesses that `known` goes on as it did after the same tokens earlier, up to `count` in all.
  void copy_from_earlier(std::span<const std::int64_t> known, std::size_t count);

  // Takes the real next token. Unless that was the first guess, all are dropped.
  bool confirm(std::int64_t token);
  void clear();

 private:
  struct Record {
    double tries = 0;
    double hits = 0;
  };

  [[nodiscard]] std::size_t kind_of(double prior) const;
  void find_source(std::span<const std::int64_t> known);

  Tokens tokens_;
  std::vector<double> priors_;
  std::array<Record, 8> records_{};  // By prior.
  double usual_ = 0.6;
  std::size_t source_ = 0;   // Where the next guess is copied from.
  std::size_t matched_ = 0;  // How many tokens before that are the same as the latest. 0: none.
};

}  // namespace stagepipe

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "proto/frame.pb.h"
#include "stagepipe/generation.h"

namespace stagepipe {

// The part of a generation's sampling that depends on its tokens so far. Ranks keep none of it.
class Steering {
 public:
  struct Mask {
    std::string bits;
    bool was_slow = false;
  };

  explicit Steering(const Generation& generation);

  // Both pass on what the filter throws for real tokens.
  void accept(std::int64_t token);
  // The last sampling is for the token after all of `guesses`, and each other for one token
  // earlier. One that follows a guess which the filter refuses, or is too slow for, allows no
  // token.
  void add_to(std::span<proto::Sampling> samplings, std::span<const std::int64_t> guesses);

  // Whether one of its last few masks took so long that other generations should not wait for more.
  [[nodiscard]] bool is_slow() const { return slow_for_ > 0; }
  // Makes the next token's mask on any thread. Until `keep` has the result, neither `accept` nor
  // `add_to` may be called.
  [[nodiscard]] std::function<Mask()> mask_maker() const;
  void keep(Mask mask);

 private:
  void describe(proto::Sampling& sampling);

  Sampling sampling_;
  std::shared_ptr<TokenFilter> filter_;
  std::optional<std::string> mask_;  // For the next token.
  int slow_for_ = 0;                 // In masks.
  std::set<std::int64_t> seen_;      // Only with a repetition penalty.
  std::set<std::int64_t> made_;      // Only with one of the other two.
};

// Throws `invalid`, naming the field. A `vocabulary` of 0 is unknown.
void check_sampling(const Generation& generation, std::int64_t vocabulary);

// The part that does not.
[[nodiscard]] proto::Sampling fixed_sampling(const Generation& generation);

}  // namespace stagepipe

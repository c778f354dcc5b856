#include "coordinator/generation/guesses.h"

#include <algorithm>

namespace stagepipe {

std::size_t Guesses::kind_of(double prior) const {
  return std::min(static_cast<std::size_t>(prior * static_cast<double>(records_.size())),
                  records_.size() - 1);
}

double Guesses::chance(std::size_t index) const {
  constexpr double prior_tries = 6;
  if (index >= priors_.size()) return usual_;
  const Record& record = records_[kind_of(priors_[index])];
  return (record.hits + prior_tries * priors_[index]) / (record.tries + prior_tries);
}

double Guesses::chance_of_first(std::size_t count) const {
  double all = 1;
  for (std::size_t index = 0; index < count; ++index) all *= chance(index);
  return all;
}

void Guesses::add_drafted(std::int64_t token, double confidence) {
  tokens_.push_back(token);
  priors_.push_back(0.2 + 0.78 * confidence);
}

// The longest match; among equals, the first that goes on from the last one, as an edited copy
// does.
void Guesses::find_source(std::span<const std::int64_t> known) {
  constexpr std::size_t long_enough = 32;
  const std::size_t last_source = source_;
  matched_ = 0;
  for (std::size_t end = known.size() - 1; end > 0 && matched_ < long_enough; --end) {
    std::size_t length = 0;
    while (length < std::min(end, long_enough) &&
           known[end - 1 - length] == known[known.size() - 1 - length])
      ++length;
    if (length > matched_ ||
        (length > 0 && length == matched_ && last_source > 0 && end >= last_source)) {
      matched_ = length;
      source_ = end;
    }
  }
}

void Guesses::copy_from_earlier(std::span<const std::int64_t> known, std::size_t count) {
  if (tokens_.empty()) find_source(known);
  for (; matched_ > 0 && tokens_.size() < count; ++source_, ++matched_) {
    const std::int64_t token =
        source_ < known.size() ? known[source_] : tokens_[source_ - known.size()];
    const auto length = static_cast<double>(matched_);
    tokens_.push_back(token);
    priors_.push_back(0.97 * length * length / (length * length + 4 * length + 2));
  }
}

bool Guesses::confirm(std::int64_t token) {
  constexpr double memory = 0.97;
  // A drafter that has been left alone gets another try in time.
  if (tokens_.empty()) usual_ += std::max(0.6 - usual_, 0.0) / 64;
  if (tokens_.empty()) return false;
  const double hit = token == tokens_.front() ? 1 : 0;
  Record& record = records_[kind_of(priors_.front())];
  record = {memory * record.tries + 1, memory * record.hits + hit};
  usual_ += (hit - usual_) / 16;
  if (hit == 0) {
    source_ -= std::min(source_, tokens_.size());
    clear();
    return false;
  }
  tokens_.erase(tokens_.begin());
  priors_.erase(priors_.begin());
  return true;
}

void Guesses::clear() {
  tokens_.clear();
  priors_.clear();
}

}  // namespace stagepipe

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace stagepipe {

// What microbatches of new tokens have lately taken on all stages together, as a line over their
// tokens; and a step of the draft model. A time of 1 is that of one token alone.
class StepTimes {
 public:
  // The plan's figures, for each further token and for a draft's step, hold until others are seen.
  StepTimes(double planned_token, double planned_draft)
      : planned_token_(planned_token), draft_(planned_draft) {}

  void note(std::size_t tokens, std::int64_t nanoseconds) {
    const auto count = static_cast<double>(tokens);
    const auto time = static_cast<double>(nanoseconds);
    weight_ = memory * weight_ + 1;
    const double count_off = count - mean_count_;
    mean_count_ += count_off / weight_;
    mean_time_ += (time - mean_time_) / weight_;
    spread_ = memory * spread_ + count_off * (count - mean_count_);
    joint_spread_ = memory * joint_spread_ + count_off * (time - mean_time_);
  }

  void note_draft(std::size_t steps, std::int64_t nanoseconds) {
    if (mean_time_ == 0) return;
    const double each = static_cast<double>(nanoseconds) / static_cast<double>(steps);
    draft_ += (each * of(mean_count_) / mean_time_ - draft_) / 8;
  }

  [[nodiscard]] double of(double tokens) const { return 1 + token() * (tokens - 1); }
  [[nodiscard]] double draft() const { return draft_; }

  // For each token after the first.
  [[nodiscard]] double token() const {
    constexpr double planned_spread = 4;
    if (mean_time_ == 0) return planned_token_;
    const double planned = planned_token_ / (1 + planned_token_ * (mean_count_ - 1));
    const double slope =
        (joint_spread_ / mean_time_ + planned_spread * planned) / (spread_ + planned_spread);
    return std::clamp(slope / std::max(1 - slope * (mean_count_ - 1), 1e-3), 0.01, 1.0);
  }

 private:
  static constexpr double memory = 0.98;

  double planned_token_;
  double draft_;
  double weight_ = 0;
  double mean_count_ = 0;
  double mean_time_ = 0;
  double spread_ = 0;
  double joint_spread_ = 0;
};

}  // namespace stagepipe

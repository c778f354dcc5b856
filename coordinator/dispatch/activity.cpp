#include "coordinator/dispatch/activity.h"

#include <algorithm>
#include <ranges>

namespace stagepipe {

void Activity::set_clock(std::uint32_t rank, std::int64_t ahead_nanoseconds) {
  const std::scoped_lock lock(mutex_);
  if (rank >= ahead_nanoseconds_.size()) ahead_nanoseconds_.resize(rank + 1);
  ahead_nanoseconds_[rank] = ahead_nanoseconds;
}

void Activity::record(TraceSpan span, const proto::FrameMetadata& metadata) {
  const std::scoped_lock lock(mutex_);
  span.visits.reserve(metadata.visits_size());
  std::int64_t earliest = span.dispatched_ns;
  for (const proto::Visit& visit : metadata.visits()) {
    // Clocks are known only to within a round trip; but nothing arrives before it was sent.
    const std::int64_t ahead =
        std::min(visit.rank() < ahead_nanoseconds_.size() ? ahead_nanoseconds_[visit.rank()] : 0,
                 visit.arrived_ns() - earliest);
    const auto ours = [&](std::int64_t theirs) {
      return std::min(theirs - ahead, span.returned_ns);
    };
    earliest = span.visits
                   .emplace_back(visit.rank(), ours(visit.arrived_ns()), ours(visit.started_ns()),
                                 ours(visit.finished_ns()), visit.group_wait_ns(), visit.cut())
                   .finished_ns;
  }
  span.is_draft = !metadata.drafts().empty();
  span.guesses = metadata.guess_count();
  for (const proto::Draft& draft : metadata.drafts()) span.guesses += draft.guesses_size();
  if (!span.failed && !span.skipped && !span.is_draft) {
    TimedCount& totals = by_rows_[span.rows];
    ++totals.count;
    totals.nanoseconds += span.returned_ns - span.dispatched_ns;
  }
  visit_count_ += span.visits.size() + 1;
  spans_.push_back(std::move(span));
  for (; visit_count_ > max_visits_; spans_.pop_front())
    visit_count_ -= spans_.front().visits.size() + 1;
}

void Activity::note_right_guesses(std::uint64_t microbatch, std::size_t count) {
  const std::scoped_lock lock(mutex_);
  for (TraceSpan& span :
       std::ranges::find_last(spans_, microbatch, &TraceSpan::microbatch) | std::views::take(1))
    span.right_guesses = count;
}

void Activity::clear() {
  const std::scoped_lock lock(mutex_);
  spans_.clear();
  visit_count_ = 0;
  by_rows_.clear();
}

std::vector<TraceSpan> Activity::latest(std::size_t count) const {
  const std::scoped_lock lock(mutex_);
  return {spans_.end() - static_cast<std::ptrdiff_t>(std::min(count, spans_.size())), spans_.end()};
}

std::map<std::size_t, TimedCount> Activity::executions_by_rows() const {
  const std::scoped_lock lock(mutex_);
  return by_rows_;
}

TimedCount Activity::executions() const {
  TimedCount total;
  for (const auto& [rows, totals] : executions_by_rows()) {
    total.count += totals.count;
    total.nanoseconds += totals.nanoseconds;
  }
  return total;
}

}  // namespace stagepipe

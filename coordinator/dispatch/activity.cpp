#include "coordinator/dispatch/activity.h"

#include <algorithm>

namespace stagepipe {

void Activity::set_clock(std::uint32_t rank, std::int64_t ahead_nanoseconds) {
  const std::scoped_lock lock(mutex_);
  if (rank >= ahead_nanoseconds_.size()) ahead_nanoseconds_.resize(rank + 1);
  ahead_nanoseconds_[rank] = ahead_nanoseconds;
}

void Activity::record(Passage passage, const proto::Itinerary& itinerary) {
  const std::scoped_lock lock(mutex_);
  passage.visits.reserve(itinerary.visits_size());
  std::int64_t earliest = passage.dispatched_ns;
  for (const proto::Visit& visit : itinerary.visits()) {
    // Clocks are known only to within a round trip; but nothing arrives before it was sent.
    const std::int64_t ahead =
        std::min(visit.rank() < ahead_nanoseconds_.size() ? ahead_nanoseconds_[visit.rank()] : 0,
                 visit.arrived_ns() - earliest);
    const auto ours = [&](std::int64_t theirs) {
      return std::min(theirs - ahead, passage.returned_ns);
    };
    earliest = passage.visits
                   .emplace_back(visit.rank(), ours(visit.arrived_ns()), ours(visit.started_ns()),
                                 ours(visit.finished_ns()))
                   .finished_ns;
  }
  if (!passage.failed) {
    TimedCount& tally = by_rows_[passage.rows];
    ++tally.count;
    tally.nanoseconds += passage.returned_ns - passage.dispatched_ns;
  }
  visit_count_ += passage.visits.size() + 1;
  passages_.push_back(std::move(passage));
  for (; visit_count_ > max_visits_; passages_.pop_front())
    visit_count_ -= passages_.front().visits.size() + 1;
}

void Activity::clear() {
  const std::scoped_lock lock(mutex_);
  passages_.clear();
  visit_count_ = 0;
  by_rows_.clear();
}

std::vector<Passage> Activity::latest(std::size_t count) const {
  const std::scoped_lock lock(mutex_);
  return {passages_.end() - static_cast<std::ptrdiff_t>(std::min(count, passages_.size())),
          passages_.end()};
}

std::map<std::size_t, Activity::TimedCount> Activity::executions_by_rows() const {
  const std::scoped_lock lock(mutex_);
  return by_rows_;
}

Activity::TimedCount Activity::executions() const {
  TimedCount total;
  for (const auto& [rows, tally] : executions_by_rows()) {
    total.count += tally.count;
    total.nanoseconds += tally.nanoseconds;
  }
  return total;
}

}  // namespace stagepipe

#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "proto/frame.pb.h"

namespace stagepipe {

// One microbatch's way round its ring, by the coordinator's steady clock.
struct Passage {
  struct Stay {
    std::uint32_t rank = 0;
    std::int64_t arrived_ns = 0;
    std::int64_t started_ns = 0;
    std::int64_t finished_ns = 0;
  };

  std::uint64_t microbatch = 0;
  std::string label;  // Its first request's.
  std::size_t rows = 1;
  bool failed = false;
  std::int64_t submitted_ns = 0;
  std::int64_t dispatched_ns = 0;
  std::int64_t returned_ns = 0;
  std::vector<Stay> stays;
};

// The latest microbatches, and counts of all. Thread-safe.
class Activity {
 public:
  struct Tally {
    std::uint64_t count = 0;
    std::uint64_t nanoseconds = 0;
  };

  // Past `max_stays`, the oldest passages go.
  explicit Activity(std::size_t max_stays) : max_stays_(max_stays) {}

  void set_clock(std::uint32_t rank, std::int64_t ahead_nanoseconds);
  void record(Passage passage, const proto::Itinerary& itinerary);
  void clear();

  // Oldest first.
  [[nodiscard]] std::vector<Passage> latest(std::size_t count) const;

  // Of those that succeeded.
  [[nodiscard]] Tally executions() const;
  [[nodiscard]] std::map<std::size_t, Tally> executions_by_rows() const;

 private:
  std::size_t max_stays_;
  mutable std::mutex mutex_;
  std::vector<std::int64_t> ahead_nanoseconds_;
  std::deque<Passage> passages_;
  std::size_t stay_count_ = 0;
  std::map<std::size_t, Tally> by_rows_;
};

// In the trace event format, which Perfetto opens.
[[nodiscard]] std::string trace_json(const std::vector<Passage>& passages);

}  // namespace stagepipe

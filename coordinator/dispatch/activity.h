#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "proto/frame.pb.h"
#include "stagepipe/status.h"

namespace stagepipe {

// One microbatch's way round its ring, by the coordinator's steady clock.
struct TraceSpan {
  struct Visit {
    std::uint32_t rank = 0;
    std::int64_t arrived_ns = 0;
    std::int64_t started_ns = 0;
    std::int64_t finished_ns = 0;
    std::int64_t group_wait_ns = 0;
    std::uint32_t cut = 0;
  };

  std::uint64_t microbatch = 0;
  std::string label;  // Its first request's.
  std::size_t rows = 1;
  bool failed = false;
  bool skipped = false;  // Nobody waited for it any more.
  bool is_draft = false;
  std::uint32_t guesses = 0;      // Those that it ran or, for a draft, made.
  std::size_t right_guesses = 0;  // Those that its tokens bore out, a later microbatch's too.
  std::int64_t submitted_ns = 0;
  std::int64_t dispatched_ns = 0;
  std::int64_t returned_ns = 0;
  std::vector<Visit> visits;
};

// The latest microbatches, and counts of all. Thread-safe.
class Activity {
 public:
  // Past `max_visits`, the oldest spans go.
  explicit Activity(std::size_t max_visits) : max_visits_(max_visits) {}

  void set_clock(std::uint32_t rank, std::int64_t ahead_nanoseconds);
  void record(TraceSpan span, const proto::FrameMetadata& metadata);
  void note_right_guesses(std::uint64_t microbatch, std::size_t count);
  void clear();

  // Oldest first.
  [[nodiscard]] std::vector<TraceSpan> latest(std::size_t count) const;

  // Of those that succeeded.
  [[nodiscard]] TimedCount executions() const;
  [[nodiscard]] std::map<std::size_t, TimedCount> executions_by_rows() const;

 private:
  std::size_t max_visits_;
  mutable std::mutex mutex_;
  std::vector<std::int64_t> ahead_nanoseconds_;
  std::deque<TraceSpan> spans_;
  std::size_t visit_count_ = 0;
  std::map<std::size_t, TimedCount> by_rows_;
};

}  // namespace stagepipe

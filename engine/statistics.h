#pragma once

#include <array>
#include <mutex>

#include "base/error.h"
#include "coordinator/dispatch/activity.h"

namespace stagepipe {

// Counts of the requests so far. Thread-safe.
class Statistics {
 public:
  struct Histogram {
    static constexpr std::array bounds{
        0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
        0.25,   0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0};  // In seconds.

    void add(std::int64_t nanoseconds);

    std::array<std::uint64_t, bounds.size() + 1> counts{};
    Activity::TimedCount total;
  };

  // A request's time, in the order of its way.
  struct Timing {
    std::int64_t input_ns = 0;
    std::int64_t queue_ns = 0;
    std::int64_t compute_ns = 0;
    std::int64_t output_ns = 0;
    std::int64_t total_ns = 0;
  };

  static constexpr std::array reasons{"REJECTED", "CANCELED", "BACKEND", "OTHER"};

  struct Counts {
    std::int64_t last_inference_ms = 0;
    std::uint64_t rows = 0;
    std::uint64_t generated_tokens = 0;
    Histogram success;
    Histogram queue;
    Histogram first_token;
    Activity::TimedCount input;
    Activity::TimedCount compute;
    Activity::TimedCount output;
    Activity::TimedCount fail;
    std::array<std::uint64_t, reasons.size()> failures{};
  };

  void add_success(std::size_t rows, const Timing& timing);
  void add_failure(const Error& error, bool client_left, std::int64_t nanoseconds);
  void add_token();
  void add_first_token(std::int64_t nanoseconds);

  [[nodiscard]] Counts counts() const;

 private:
  mutable std::mutex mutex_;
  Counts counts_;
};

// Triton's statistics extension.
[[nodiscard]] std::string statistics_json(const std::string& model,
                                          const Statistics::Counts& counts,
                                          const Activity& activity);

}  // namespace stagepipe

#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace stagepipe {

enum class EngineState : std::uint8_t {
  loading,
  ready,
  recovering,   // The ranks are being started again, and requests wait.
  unavailable,  // They do not start, and requests are refused until they do.
  stopping,
  failed,  // For good.
};

struct Status {
  EngineState state = EngineState::loading;
  std::string reason;  // Why it is not ready.
  std::uint32_t rank_count = 0;
  std::uint32_t restarts = 0;
  std::size_t waiting = 0;  // Calls that have no place in the pipeline yet.
};

struct TimedCount {
  std::uint64_t count = 0;
  std::uint64_t nanoseconds = 0;
};

struct Histogram {
  static constexpr std::array bounds{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                     0.25,   0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0};

  std::array<std::uint64_t, bounds.size() + 1> counts{};  // Up to each bound in seconds, and past.
  TimedCount total;
};

// Of all calls so far. But for `fail`, the times are of those that succeeded.
struct Statistics {
  static constexpr std::array reasons{"REJECTED", "CANCELED", "BACKEND", "OTHER"};

  std::int64_t last_inference_ms = 0;  // Since 1970.
  std::uint64_t rows = 0;
  std::uint64_t generated_tokens = 0;
  Histogram success;
  Histogram queue;
  Histogram first_token;
  TimedCount input;
  TimedCount compute;
  TimedCount output;
  TimedCount fail;
  std::array<std::uint64_t, reasons.size()> failures{};
};

}  // namespace stagepipe

#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace stagepipe {

// Since some moment that is the same for all processes on one host.
[[nodiscard]] inline std::int64_t steady_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// For which this thread has computed. A busy host does not stretch it.
[[nodiscard]] inline std::int64_t thread_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

[[nodiscard]] inline double to_seconds(std::int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1e9;
}
[[nodiscard]] inline std::int64_t to_nanoseconds(double seconds) {
  return static_cast<std::int64_t>(seconds * 1e9);
}

}  // namespace stagepipe

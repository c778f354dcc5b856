#include "base/rush.h"

#include <chrono>

#include <sched.h>

namespace stagepipe {

void watch_for_rush() {
  constexpr int least_count = 500;
  constexpr std::chrono::milliseconds period(50);
  thread_local struct {
    std::chrono::steady_clock::time_point start;
    int count = 0;
    bool is_on = false;
  } rush;
  const auto now = std::chrono::steady_clock::now();
  const bool is_on = now - rush.start <= period;
  if (is_on && ++rush.count < least_count) return;
  rush.start = now;
  rush.count = 0;
  // A policy that the user has chosen stays.
  if (is_on == rush.is_on || (is_on && sched_getscheduler(0) != SCHED_OTHER)) return;
  const sched_param none{};
  if (sched_setscheduler(0, is_on ? SCHED_BATCH : SCHED_OTHER, &none) == 0) rush.is_on = is_on;
}

}  // namespace stagepipe

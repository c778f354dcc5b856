#include "base/rush.h"

#include <thread>

#include <gtest/gtest.h>
#include <sched.h>

namespace stagepipe {
namespace {

int policy_after_a_rush() {
  for (int message = 0; message < 100'000 && sched_getscheduler(0) != SCHED_BATCH; ++message)
    watch_for_rush();
  return sched_getscheduler(0);
}

TEST(Rush, AThreadWaitsForItsTurnOnlyWhileOneLasts) {
  const std::jthread thread([] {
    if (sched_getscheduler(0) != SCHED_OTHER) GTEST_SKIP() << "NOT TESTED: a policy is set";
    EXPECT_EQ(policy_after_a_rush(), SCHED_BATCH);
    std::this_thread::sleep_for(std::chrono::milliseconds(60));  // A lull between two messages.
    watch_for_rush();
    EXPECT_EQ(sched_getscheduler(0), SCHED_OTHER);
  });
}

TEST(Rush, APolicyThatTheUserChoseStays) {
  const std::jthread thread([] {
    const sched_param none{};
    ASSERT_EQ(sched_setscheduler(0, SCHED_IDLE, &none), 0);
    EXPECT_EQ(policy_after_a_rush(), SCHED_IDLE);
  });
}

}  // namespace
}  // namespace stagepipe

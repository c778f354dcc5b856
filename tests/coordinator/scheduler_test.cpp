#include "coordinator/pipeline/scheduler.h"

#include <random>
#include <unordered_set>

#include "tests/support.h"

namespace stagepipe {
namespace {

// A ring whose microbatches come back in order, and which has memory for some requests only when
// they are alone, and for others never.
class Simulation {
 public:
  static constexpr Scheduler::Limits limits{.window = 4, .max_waiting = 6};

  void submit() {
    const RequestId request{++submitted_};
    handle(Scheduler::Submitted{request});
  }

  void finish_one() {
    if (ring_.empty()) return;
    const auto [dispatch, had_company] = ring_.front();
    ring_.pop_front();
    std::optional<Error> error;
    if (never_fits(dispatch.request) || (fits_only_alone(dispatch.request) && had_company)) {
      error = Error(ErrorKind::does_not_fit, "no room");
    }
    handle(Scheduler::Finished{dispatch.microbatch, error});
  }

  void lose() {
    lost_ = true;
    handle(Scheduler::PipelineLost{Error(ErrorKind::unavailable, "lost")});
  }

  void expect_all_answered() {
    while (!ring_.empty()) finish_one();
    EXPECT_EQ(answered_.size(), submitted_);
  }

 private:
  static bool never_fits(RequestId request) { return std::to_underlying(request) % 11 == 0; }
  static bool fits_only_alone(RequestId request) { return std::to_underlying(request) % 7 == 0; }

  void handle(const Scheduler::Event& event) {
    for (const Scheduler::Action& action : scheduler_.handle(event)) {
      if (const auto* dispatch = std::get_if<Scheduler::Dispatch>(&action)) {
        EXPECT_FALSE(lost_);
        EXPECT_TRUE(dispatch->microbatch.is_set() &&
                    microbatches_.insert(dispatch->microbatch).second);
        ring_.emplace_back(*dispatch, false);
        for (auto& [entry, had_company] : ring_) had_company = had_company || ring_.size() > 1;
        EXPECT_LE(ring_.size(), limits.window);
      } else {
        check(std::get<Scheduler::Reply>(action));
      }
    }
  }

  void check(const Scheduler::Reply& reply) {
    EXPECT_TRUE(answered_.insert(reply.request).second) << "answered twice";
    if (reply.error && reply.error->kind() == ErrorKind::unavailable) {
      EXPECT_TRUE(lost_ || submitted_ - answered_.size() >= limits.max_waiting)
          << "refused with room left";
    } else {
      EXPECT_EQ(reply.error.has_value(), never_fits(reply.request));
    }
  }

  Scheduler scheduler_{limits};
  std::deque<std::pair<Scheduler::Dispatch, bool>> ring_;
  std::unordered_set<CorrelationId> microbatches_;
  std::unordered_set<RequestId> answered_;
  std::uint64_t submitted_ = 0;
  bool lost_ = false;
};

TEST(Scheduler, AnswersEachRequestOnceAndRightlyInAnyOrderOfEvents) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Simulation simulation;
    for (int event = 0; event < 300; ++event) {
      if (random() % 1000 == 0) simulation.lose();
      random() % 100 < 30 + seed % 40 ? simulation.submit() : simulation.finish_one();
    }
    simulation.expect_all_answered();
  }
}

TEST(Scheduler, FillsTheWindowThenTheQueueThenRefuses) {
  Scheduler scheduler({.window = 2, .max_waiting = 1});
  const auto submit = [&](std::uint64_t request) {
    return scheduler.handle(Scheduler::Submitted{RequestId{request}});
  };
  const auto first = std::get<Scheduler::Dispatch>(submit(1).at(0));
  EXPECT_EQ(std::get<Scheduler::Dispatch>(submit(2).at(0)).request, RequestId{2});
  EXPECT_TRUE(submit(3).empty());
  EXPECT_TRUE(std::get<Scheduler::Reply>(submit(4).at(0)).error);
  const std::vector<Scheduler::Action> actions =
      scheduler.handle(Scheduler::Finished{first.microbatch});
  EXPECT_EQ(std::get<Scheduler::Reply>(actions.at(0)).request, RequestId{1});
  EXPECT_EQ(std::get<Scheduler::Dispatch>(actions.at(1)).request, RequestId{3});
}

}  // namespace
}  // namespace stagepipe

#include "coordinator/ranks/recovery.h"

#include <random>

#include "tests/support.h"

namespace stagepipe {
namespace {

// Hosts come and go, and the model needs some number of them. One may answer probes and still start
// no rank. This plays the supervisor's part.
class ClusterSimulation {
 public:
  explicit ClusterSimulation(unsigned seed) : random_(seed), needed_(seed % 4) { launch(); }

  void disturb() {
    const std::string host = *std::next(all_.begin(), std::ssize(all_) * (random_() % 100) / 100);
    const auto draw = random_() % 10;
    if (draw < 2) up_.erase(host);
    if (draw == 2) up_.insert(host);
    if (draw == 3) broken_.insert(host);
    if (draw == 4) broken_.erase(host);
    if (draw == 5 && is_running_) return fault(ErrorKind::unavailable);
    step();
  }

  void expect_whole_once_all_is_well() {
    up_ = all_;
    broken_.clear();
    for (int i = 0; i < 3; ++i) step();
    EXPECT_EQ(recovery_.state(), EngineState::ready);
    EXPECT_THAT(recovery_.missing(), testing::IsEmpty());
  }

  int refusals = 0;

 private:
  [[nodiscard]] Job::Hosts answering(Job::Hosts hosts) const {
    std::erase_if(hosts, [&](const std::string& host) { return !up_.contains(host); });
    return hosts;
  }

  [[nodiscard]] bool all_work() const {
    return std::ranges::all_of(in_job_, [&](const std::string& host) {
      return up_.contains(host) && !broken_.contains(host);
    });
  }

  void step() {
    if (!is_running_) return launch();
    if (!all_work()) return fault(ErrorKind::unavailable);
    recovery_.on_work_done();
    is_running_ = !recovery_.on_returned(answering(recovery_.missing()));
  }

  void launch() {
    recovery_.on_launch();
    in_job_ = all_;
    for (const std::string& host : recovery_.missing()) in_job_.erase(host);
    if (!all_work()) return fault(ErrorKind::unavailable);
    if (in_job_.size() < needed_) return fault(ErrorKind::does_not_fit);
    recovery_.on_ready(in_job_.size() + 1);
    EXPECT_EQ(recovery_.state(), EngineState::ready);
    is_running_ = true;
    is_refusing_ = false;
    waited_for_ = 0;
  }

  void fault(ErrorKind kind) {
    const Recovery::Verdict verdict = recovery_.on_fault({kind, "fault"});
    ASSERT_TRUE(verdict.probe) << "it gave up";
    const Recovery::Probe probe = verdict.probe.value_or(Recovery::Probe());
    recovery_.on_probed(probe, answering(probe.hosts));
    EXPECT_NE(recovery_.state(), EngineState::ready);
    EXPECT_LE(verdict.pause, std::chrono::seconds(8));
    if (verdict.refusal) {
      EXPECT_FALSE(is_running_) << "requests were refused before another start was tried";
      is_refusing_ = true;
      ++refusals;
    }
    if (!std::exchange(is_running_, false) && !is_refusing_) {
      EXPECT_LT(++waited_for_, Recovery::patience) << "requests wait for too long";
    }
  }

  std::mt19937 random_;
  std::size_t needed_;
  Job::Hosts all_{"a", "b", "c"};
  Job::Hosts up_ = all_;
  Job::Hosts broken_;
  Job::Hosts in_job_;
  Recovery recovery_{all_, true};
  bool is_running_ = false;
  bool is_refusing_ = false;
  int waited_for_ = 0;  // Failed launches.
};

TEST(Recovery, NeverGivesUpNorLetsRequestsWaitForEverAndTakesEveryHostBack) {
  int refusals = 0;
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    ClusterSimulation cluster(seed);
    for (unsigned i = 0; i < seed; ++i) cluster.disturb();
    cluster.expect_whole_once_all_is_well();
    refusals += cluster.refusals;
  }
  EXPECT_GT(refusals, 100);
}

TEST(Recovery, AChangedModelOrRanksThatMpirunStartedEndIt) {
  for (const auto& [can_restart, kind] :
       {std::pair{true, ErrorKind::model_changed}, {false, ErrorKind::unavailable}}) {
    Recovery recovery({}, can_restart);
    recovery.on_launch();
    recovery.on_ready(2);
    EXPECT_FALSE(recovery.on_fault({kind, "fault"}).probe);
    EXPECT_EQ(recovery.state(), EngineState::failed);
  }
}

}  // namespace
}  // namespace stagepipe

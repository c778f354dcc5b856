#include "partitioner/resources.h"

#include "coordinator/ranks/shared_budget.h"
#include "proto/control.pb.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

using testing::ElementsAre;

auto has_exactly(std::uint64_t budget_bytes, std::uint32_t threads) {
  return testing::AllOf(testing::Field(&Resources::budget_bytes, budget_bytes),
                        testing::Field(&Resources::threads, threads));
}

// Of a share of 20, the budget is 17.
auto has(std::uint64_t share_bytes, std::uint32_t threads) {
  return has_exactly(share_bytes * 17 / 20, threads);
}

proto::Host host(const std::string& name, std::uint64_t bytes,
                 const std::vector<std::uint32_t>& cores) {
  proto::Host result;
  result.set_name(name);
  result.set_available_bytes(bytes);
  result.mutable_cores()->Assign(cores.begin(), cores.end());
  return result;
}

TEST(Resources, RanksShareTheirOwnHostsMemoryAndCores) {
  const proto::Host shared = host("a", 900, {0, 1, 2, 3, 4, 5});
  EXPECT_THAT(share_hosts({shared, shared, shared, host("b", 500, {0, 1, 2})}, {}),
              ElementsAre(has(300, 2), has(300, 2), has(300, 2), has(500, 3)));
}

TEST(Resources, BoundRanksKeepTheirCoresAndCrowdedOnesGetOneThread) {
  EXPECT_THAT(share_hosts({host("a", 90, {0, 1}), host("a", 90, {2}), host("a", 90, {2})}, {}),
              ElementsAre(has(30, 2), has(30, 1), has(30, 1)));
}

TEST(Resources, OnlyRanksInOneCgroupShareItsLimit) {
  std::vector<proto::Host> hosts(3, host("a", 9000, {0, 1, 2, 3, 4, 5}));
  for (proto::Host& each : hosts) {
    each.mutable_memory_limit()->set_amount(400);
    each.mutable_cpu_limit()->set_amount(4);
  }
  hosts[2].mutable_memory_limit()->set_cgroup("/other");
  EXPECT_THAT(share_hosts(hosts, {}), ElementsAre(has(200, 1), has(200, 1), has(400, 1)));
}

TEST(Resources, TheQueueAndTheBudgetsTogetherLeaveHeadroom) {
  const std::vector<proto::Host> hosts(2, host("a", 10'000, {0, 1}));
  for (const std::uint64_t wanted : {100, 2000, 1'000'000}) {
    proto::Plan plan;
    for (const Resources& rank : share_hosts(hosts, {})) {
      proto::Plan::Stage& stage = *plan.add_stages();
      stage.set_rank(plan.stages_size() - 1);
      stage.set_budget_bytes(rank.budget_bytes);
      stage.set_estimated_bytes(plan.stages_size() == 1 ? 4000 : 1000);
    }
    const std::uint64_t queue = take_queue_from_budgets(plan, hosts, wanted);
    EXPECT_GE(queue, std::min<std::uint64_t>(wanted, 2000));
    EXPECT_LE(queue + plan.stages(0).budget_bytes() + plan.stages(1).budget_bytes(), 9003);
    EXPECT_GE(plan.stages(0).budget_bytes(), 4000);
  }
}

TEST(Resources, ARankThatIsOverItsBudgetHasNothingToSpareForTheQueue) {
  proto::Plan plan;
  proto::Plan::Stage& idle = *plan.add_stages();
  idle.set_budget_bytes(1700);
  idle.set_estimated_bytes(2000);
  EXPECT_LE(take_queue_from_budgets(plan, {host("a", 2000, {0})}, 1'000'000), 101);
  EXPECT_EQ(idle.budget_bytes(), 1700);
}

TEST(Resources, ARelayTakesNoShare) {
  const std::vector<proto::Host> hosts(2, host("a", 900, {0, 1}));
  EXPECT_THAT(share_hosts(hosts, {.budget_bytes = {0, 70}}),
              ElementsAre(has(0, 1), has_exactly(70, 2)));
  EXPECT_THAT([&] { return share_hosts(hosts, {.budget_bytes = {1, 2, 3}}); },
              fails_with(ErrorKind::invalid, "3 sizes for 2 ranks"));
}

}  // namespace
}  // namespace stagepipe

#include "tensor/pool.h"

#include <algorithm>
#include <random>
#include <thread>

#include "base/process_memory.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

std::shared_ptr<Pool> make_pool(const Pool::Options& options) {
  return std::make_shared<Pool>(options);
}

TEST(Pool, ReusesABlockForASizeOfTheSameClass) {
  const auto pool = make_pool({});
  const std::byte* first = pool->allocate(1'000'000).data();
  const Buffer second = pool->allocate(1'001'000);
  EXPECT_EQ(second.data(), first);
  EXPECT_EQ(pool->stats().hits, 1);
  EXPECT_EQ(pool->stats().misses, 1);
  EXPECT_DOUBLE_EQ(pool->stats().fragmentation, 1 - 1'001'000.0 / 1_MiB);
}

TEST(Pool, AGrowingValueLeavesNoTrailOfIdleBlocks) {
  const auto pool = make_pool({});
  for (std::size_t bytes = 64_KiB; bytes <= 4_MiB; bytes += 64_KiB)
    std::ranges::fill(pool->allocate(bytes).span(), std::byte{1});
  EXPECT_LT(pool->stats().idle_bytes, 5_MiB);
}

TEST(Pool, KeepsALargeBlockForALargeValue) {
  const auto pool = make_pool({});
  const std::byte* large = pool->allocate(8_MiB).data();
  const Buffer small = pool->allocate(1_MiB);
  EXPECT_EQ(pool->allocate(8_MiB).data(), large);
  EXPECT_EQ(pool->stats().hits, 1);
}

TEST(Pool, RefusesPastItsLimitAndCarriesOn) {
  const auto pool = make_pool({.limit_bytes = 1_MiB});
  Buffer held = pool->allocate(700_KiB);
  EXPECT_THAT([&] { return pool->allocate(400_KiB); },
              fails_with(ErrorKind::does_not_fit, "400 KiB"));
  EXPECT_FALSE(pool->try_allocate(Pool::unlimited));
  held = {};
  EXPECT_TRUE(pool->try_allocate(1_MiB)) << "idle blocks must be given back before a refusal";
}

TEST(Pool, GivesIdleMemoryBackToTheSystem) {
  const auto pool = make_pool({.max_idle_bytes = 8_MiB});
  std::vector<Buffer> buffers;
  for (int i = 0; i < 32; ++i)
    std::ranges::fill(buffers.emplace_back(pool->allocate(2_MiB)).span(), std::byte{1});
  const std::uint64_t full = resident_bytes();
  buffers.clear();
  EXPECT_EQ(pool->stats().idle_bytes, 8_MiB);
  EXPECT_LT(resident_bytes(), full - 50_MiB);
}

TEST(Pool, KeepsMoreIdleOnlyDuringABurst) {
  const auto pool = make_pool({.max_idle_bytes = 1_MiB});
  {
    const Pool::Burst burst(*pool);
    for (int i = 0; i < 3; ++i) std::ignore = pool->allocate(4_MiB);
    EXPECT_EQ(pool->stats().hits, 2);
  }
  EXPECT_EQ(pool->stats().idle_bytes, 0);
}

TEST(Pool, StaysUnderItsTargetWhileItCan) {
  const auto pool = make_pool({.target_bytes = 6_MiB});
  for (const std::size_t bytes : {1_MiB, 2_MiB, 4_MiB}) std::ignore = pool->allocate(bytes);
  EXPECT_EQ(pool->stats().idle_bytes, 6_MiB);
  EXPECT_TRUE(pool->try_allocate(7_MiB));
}

TEST(Pool, PoisonsReleasedBlocksAndOutlivesItsOwner) {
  auto pool = make_pool({.poison = true});
  pool->allocate(64).span()[5] = std::byte{0};
  const Buffer reused = pool->allocate(64);
  pool.reset();
  EXPECT_EQ(reused.span()[5], std::byte{0xFF});
}

TEST(Pool, RandomUseFromSeveralThreadsKeepsEveryBound) {
  const Pool::Options options{.limit_bytes = 3_MiB, .max_idle_bytes = 512_KiB, .poison = true};
  const auto pool = make_pool(options);
  const auto use = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::vector<Buffer> held(12);
    for (int round = 0; round < 3000; ++round) {
      const std::size_t slot = random() % held.size();
      const auto mark = static_cast<std::byte>(seed * held.size() + slot);
      ASSERT_EQ(std::ranges::count(held[slot].span(), mark), held[slot].size());
      held[slot] = pool->try_allocate(random() % (1U << (random() % 20))).value_or(Buffer());
      std::ranges::fill(held[slot].span(), mark);
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(held[slot].data()) % Pool::alignment, 0);
      const Pool::Stats stats = pool->stats();
      ASSERT_LE(stats.in_use_bytes + stats.idle_bytes, options.limit_bytes);
      ASSERT_LE(stats.idle_bytes, options.max_idle_bytes);
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(use, seed);
  }
  EXPECT_EQ(pool->stats().in_use_bytes, 0);
}

}  // namespace
}  // namespace stagepipe

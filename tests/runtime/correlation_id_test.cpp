#include "base/correlation_id.h"

#include <array>
#include <limits>
#include <sstream>
#include <unordered_set>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/descriptor.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

using Saved = std::array<std::byte, CorrelationId::max_saved_bytes>;

std::vector<CorrelationId> distinct_ids() {
  return {CorrelationId(),
          CorrelationId(""),
          CorrelationId(42),
          CorrelationId("42"),
          CorrelationId(std::numeric_limits<std::uint64_t>::max()),
          CorrelationId(std::string("a\0b", 3)),
          CorrelationId(std::string(128, 'x'))};
}

TEST(CorrelationId, ZeroAndEmptyMeanNone) {
  EXPECT_EQ(CorrelationId(), CorrelationId(std::uint64_t{0}));
  EXPECT_FALSE(CorrelationId().is_set());
  EXPECT_FALSE(CorrelationId("").is_set());
  EXPECT_TRUE(CorrelationId("0").is_set());
  EXPECT_TRUE(CorrelationId(1).is_set());
}

TEST(CorrelationId, NumbersAndStringsDifferInSetsAndInPrint) {
  std::unordered_set<CorrelationId> set;
  set.insert_range(distinct_ids());
  set.insert_range(distinct_ids());
  EXPECT_EQ(set.size(), distinct_ids().size());
  std::ostringstream printed;
  printed << CorrelationId(42) << ' ' << CorrelationId("42") << ' ' << CorrelationId("a\nb");
  EXPECT_EQ(printed.str(), "42 '42' 'a\\x0ab'");
}

TEST(CorrelationId, RefusesALongString) {
  EXPECT_THAT([] { return CorrelationId(std::string(129, 'x')); },
              fails_with(ErrorKind::invalid, "128"));
}

TEST(CorrelationId, RefusesDamagedBytes) {
  for (const std::string& bytes :
       {std::string(),
        std::string("\x01\x05"
                    "abc"),
        std::string("\0\x01x", 3), std::string("\x02\x01x"), "\x01\xFF" + std::string(255, 'x')}) {
    EXPECT_THAT([&] { return CorrelationId::load(std::as_bytes(std::span(bytes))); },
                fails_with(ErrorKind::invalid, "correlation ID"));
  }
}

TEST(CorrelationId, CrossesBetweenProcessesInSharedMemory) {
  const std::size_t count = distinct_ids().size();
  const std::string name = "/stagepipe-test-" + std::to_string(getpid());
  const Descriptor memory(shm_open(name.c_str(), O_CREAT | O_EXCL | O_RDWR, 0600));
  shm_unlink(name.c_str());
  ASSERT_EQ(ftruncate(memory.get(), static_cast<off_t>(count * sizeof(Saved))), 0);
  const auto map = [&] {
    return static_cast<Saved*>(
        mmap(nullptr, count * sizeof(Saved), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0));
  };
  const Saved* ours = map();

  const pid_t child = fork();
  if (child == 0) {
    Saved* theirs = map();  // At another address, and its ids live on a heap that dies with it.
    for (const CorrelationId& id : distinct_ids()) std::ignore = id.save(*theirs++);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  for (const CorrelationId& id : distinct_ids()) EXPECT_EQ(CorrelationId::load(*ours++), id);
}

}  // namespace
}  // namespace stagepipe

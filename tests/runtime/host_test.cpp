#include "base/host.h"

#include "tests/support.h"

namespace stagepipe {
namespace {

TEST(Host, TakesTheTightestLimitAmongCgroupV2Ancestors) {
  TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:     500 kB\n");
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "4096\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/job/cpu.max", "max 100000\n");
  const proto::Host host = describe_host(root.path());
  EXPECT_EQ(host.available_bytes(), 500_KiB);
  EXPECT_EQ(host.memory_limit().amount(), 4096);
  EXPECT_EQ(host.memory_limit().cgroup(), "/job");
  EXPECT_EQ(host.cpu_limit().amount(), 1.5);
}

TEST(Host, CountsTheSoftLimitAndWhatOthersHaveTaken) {
  TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000\n");
  root.write("sys/fs/cgroup/job/memory.high", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(describe_host(root.path()).memory_limit().amount(), 4000);
}

TEST(Host, ReadsCgroupV1AndItsWaysOfSayingNoLimit) {
  TemporaryFolder root;
  root.write("proc/self/cgroup", "4:memory:/docker/abc\n1:cpu,cpuacct:/\n");
  root.write("sys/fs/cgroup/memory/docker/abc/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_FALSE(describe_host(root.path()).has_memory_limit());
  EXPECT_FALSE(describe_host(root.path()).has_cpu_limit());

  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes",
             "8192\n");  // As a container sees its own.
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(describe_host(root.path()).memory_limit().amount(), 8192);
  EXPECT_EQ(describe_host(root.path()).cpu_limit().amount(), 2);
}

}  // namespace
}  // namespace stagepipe

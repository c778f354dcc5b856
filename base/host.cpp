#include "base/host.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <optional>

#include <hwloc.h>
#include <unistd.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/process_memory.h"
#include "base/words.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;
using LimitReader = std::function<std::optional<double>(const fs::path& cgroup)>;

// Nothing for "max", -1, and the huge number that cgroup v1 writes for no limit.
std::optional<double> read_amount(const fs::path& file, int word_index = 0) {
  std::ifstream stream(file);
  std::string word;
  for (int i = 0; i <= word_index; ++i) stream >> word;
  const std::optional<double> amount = parse_number<double>(word);
  return amount && *amount > 0 && *amount < 0x1p60 ? amount : std::nullopt;
}

std::optional<double> read_count(const fs::path& file, std::string_view name) {
  std::ifstream stream(file);
  double count = 0;
  for (std::string key; stream >> key >> count;) {
    if (key == name) return count;
  }
  return std::nullopt;
}

// What is left of it: other processes' memory counts, but for the files that they have cached.
// Past `memory.high`, the group is slowed to a crawl.
std::optional<double> read_memory_limit(const fs::path& cgroup) {
  std::optional<double> limit;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const auto amount = read_amount(cgroup / name))
      limit = std::min(*amount, limit.value_or(*amount));
  }
  const double taken = read_count(cgroup / "memory.stat", "anon").value_or(0) +
                       read_count(cgroup / "memory.stat", "total_rss").value_or(0);
  return limit.transform([&](double bytes) { return std::max(bytes - taken, 1.0); });
}

std::optional<double> read_cpu_limit(const fs::path& cgroup) {
  const bool v2 = fs::exists(cgroup / "cpu.max");
  const auto quota = read_amount(cgroup / (v2 ? "cpu.max" : "cpu.cfs_quota_us"));
  const auto period =
      v2 ? read_amount(cgroup / "cpu.max", 1) : read_amount(cgroup / "cpu.cfs_period_us");
  if (!quota || !period) return std::nullopt;
  return *quota / *period;
}

// The tightest limit among this process's cgroups and their ancestors.
std::optional<proto::Host::Limit> tightest_limit(const fs::path& root, std::string_view controller,
                                                 const LimitReader& read_limit) {
  std::optional<proto::Host::Limit> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const bool v2 = fields[1].empty();
    if (!v2 && !std::ranges::contains(split(fields[1], ','), controller)) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (v2 ? "" : controller);
    for (fs::path group = line.substr(fields[0].size() + fields[1].size() + 2);;
         group = group.parent_path()) {
      const std::optional<double> amount = read_limit(mount / group.relative_path());
      if (amount && (!tightest || *amount <= tightest->amount())) {
        tightest.emplace().set_amount(*amount);
        tightest->set_cgroup(group.string());
      }
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

std::uint64_t count_oom_kills(const fs::path& root, const proto::Host& host) {
  const fs::path group = fs::path(host.memory_limit().cgroup()).relative_path();
  std::vector<fs::path> files{root / "proc/vmstat"};
  if (host.has_memory_limit()) {
    files.insert(files.begin(), {root / "sys/fs/cgroup" / group / "memory.events",
                                 root / "sys/fs/cgroup/memory" / group / "memory.oom_control"});
  }
  for (const fs::path& file : files) {
    if (const auto count = read_count(file, "oom_kill")) return static_cast<std::uint64_t>(*count);
  }
  return 0;
}

hwloc_topology_t topology() {
  static hwloc_topology* const loaded = [] {
    hwloc_topology_t made = nullptr;
    check_invariant(hwloc_topology_init(&made) == 0);
    hwloc_topology_set_all_types_filter(made, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(made, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_flags(
        made, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING | HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (hwloc_topology_load(made) != 0)
      fail(ErrorKind::failed, "cannot list this host's cores: {}", errno_text());
    return made;
  }();
  return loaded;
}

// Each is named by its first hardware thread: a second thread on a core adds little to a kernel.
std::vector<int> physical_cores() {
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> ours(
      hwloc_bitmap_alloc_full(), hwloc_bitmap_free);
  hwloc_get_cpubind(topology(), ours.get(), HWLOC_CPUBIND_THREAD);
  const int depth = hwloc_get_type_or_below_depth(topology(), HWLOC_OBJ_CORE);
  std::vector<int> cores;
  for (hwloc_obj_t core = nullptr; (core = hwloc_get_next_obj_covering_cpuset_by_depth(
                                        topology(), ours.get(), depth, core)) != nullptr;)
    cores.push_back(hwloc_bitmap_first(core->cpuset));
  return cores;
}

}  // namespace

proto::Host describe_host(const fs::path& root) {
  proto::Host host;
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  host.set_name(printable(name.data()));
  host.set_available_bytes(read_kib_field(root / "proc/meminfo", "MemAvailable:"));
  if (auto limit = tightest_limit(root, "memory", read_memory_limit)) {
    *host.mutable_memory_limit() = *std::move(limit);
  }
  if (auto limit = tightest_limit(root, "cpu", read_cpu_limit)) {
    *host.mutable_cpu_limit() = *std::move(limit);
  }
  for (const int core : physical_cores()) host.add_cores(core);
  host.set_oom_kills(count_oom_kills(root, host));
  return host;
}

int usable_cores() {
  const proto::Host host = describe_host();
  const int quota =
      host.has_cpu_limit() ? static_cast<int>(host.cpu_limit().amount()) : host.cores_size();
  return std::max(std::min(quota, host.cores_size()), 1);
}

fs::path cache_home() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return fs::path(cache) / "stagepipe";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr && *home == '/' ? home : "/var/tmp") / ".cache/stagepipe";
}

}  // namespace stagepipe

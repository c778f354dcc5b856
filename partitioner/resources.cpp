#include "partitioner/resources.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/words.h"
#include "proto/control.pb.h"

namespace stagepipe {
namespace {

constexpr double ten_gigabits = 1.25e9;  // In bytes.

// What the estimate allows a rank that has only started MPI. Drivers for networks take more.
constexpr std::uint64_t usual_resident_bytes = 34_MiB;
constexpr std::uint64_t weight_server_bytes = 8_MiB;

// How many working ranks draw on each thing that one host has.
struct Sharers {
  double all = 0;
  std::map<std::string, double> memory_cgroups;
  std::map<std::string, double> cpu_cgroups;
  std::map<std::uint32_t, double> cores;

  void add(const proto::Host& host) {
    ++all;
    ++memory_cgroups[host.memory_limit().cgroup()];
    ++cpu_cgroups[host.cpu_limit().cgroup()];
    for (const std::uint32_t core : host.cores()) ++cores[core];
  }

  [[nodiscard]] std::uint64_t memory_share(const proto::Host& host) const {
    double share = static_cast<double>(host.available_bytes()) / all;
    if (host.has_memory_limit()) {
      const proto::Host::Limit& limit = host.memory_limit();
      share = std::min(share, limit.amount() / memory_cgroups.at(limit.cgroup()));
    }
    return static_cast<std::uint64_t>(std::max(share * budgets_share, 1.0));
  }

  [[nodiscard]] std::uint32_t core_share(const proto::Host& host) const {
    double share = 0;
    for (const std::uint32_t core : host.cores()) share += 1 / cores.at(core);
    if (host.has_cpu_limit()) {
      share =
          std::min(share, host.cpu_limit().amount() / cpu_cgroups.at(host.cpu_limit().cgroup()));
    }
    constexpr double rounding_slack = 1e-6;
    return static_cast<std::uint32_t>(std::max(share + rounding_slack, 1.0));
  }
};

}  // namespace

void check_choices(const ResourceChoices& choices, std::size_t rank_count) {
  const std::vector<std::uint64_t>& budgets = choices.budget_bytes;
  if (budgets.size() > 1 && budgets.size() != rank_count) {
    fail(ErrorKind::invalid, "--memory lists {} sizes for {}; give one for all, or one each",
         budgets.size(), count_of(rank_count, "rank"));
  }
  if (!choices.cluster.empty() && choices.cluster.size() != rank_count) {
    fail(ErrorKind::invalid, "the cluster file describes {}, not {}",
         count_of(choices.cluster.size(), "rank"), rank_count);
  }
  const auto only_relays = [](const RankChoices& rank) { return rank.budget_bytes == 0; };
  if (budgets.empty() && !choices.cluster.empty() &&
      std::ranges::all_of(choices.cluster, only_relays)) {
    fail(ErrorKind::invalid, "the cluster file gives no rank any memory");
  }
  if (!budgets.empty() && std::ranges::max(budgets) == 0) {
    fail(ErrorKind::invalid, "--memory 0 makes a rank only relay; at least one rank needs more");
  }
}

std::vector<Resources> share_hosts(const std::vector<proto::Host>& hosts,
                                   const ResourceChoices& choices) {
  check_choices(choices, hosts.size());
  std::vector<RankChoices> chosen = choices.cluster;
  chosen.resize(hosts.size());
  std::vector<std::uint64_t> ceilings = choices.saved_budget_bytes;
  ceilings.resize(hosts.size(), std::numeric_limits<std::uint64_t>::max());
  std::map<std::string, Sharers> sharers;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (!choices.budget_bytes.empty())
      chosen[rank].budget_bytes = choices.budget_bytes[rank % choices.budget_bytes.size()];
    if (choices.threads) chosen[rank].threads = choices.threads;
    if (chosen[rank].budget_bytes.value_or(ceilings[rank]) != 0)
      sharers[hosts[rank].name()].add(hosts[rank]);
  }
  std::vector<Resources> ranks(hosts.size());
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    const proto::Host& host = hosts[rank];
    const bool leaves_host = hosts[(rank + 1) % hosts.size()].name() != host.name();
    if (hosts.size() > 1)
      ranks[rank].link_bytes_per_second =
          chosen[rank].link_bytes_per_second.value_or(leaves_host ? ten_gigabits : 0);
    if (chosen[rank].budget_bytes.value_or(ceilings[rank]) == 0) continue;
    const Sharers& on_host = sharers.at(host.name());
    ranks[rank].budget_bytes =
        chosen[rank].budget_bytes.value_or(std::min(on_host.memory_share(host), ceilings[rank]));
    ranks[rank].threads = chosen[rank].threads.value_or(on_host.core_share(host));
    ranks[rank].speed = chosen[rank].speed;
    ranks[rank].reserved_bytes =
        host.resident_bytes() - std::min(host.resident_bytes(), usual_resident_bytes);
    if (rank == 0 && sharers.size() > 1) ranks[rank].reserved_bytes += weight_server_bytes;
  }
  return ranks;
}

}  // namespace stagepipe

#include "partitioner/resources.h"

#include <algorithm>
#include <map>

#include "proto/control.pb.h"
#include "runtime/error.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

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
    return static_cast<std::uint64_t>(std::max(share, 1.0));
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
  if (!budgets.empty() && std::ranges::max(budgets) == 0) {
    fail(ErrorKind::invalid, "--memory 0 makes a rank only relay; at least one rank needs more");
  }
}

std::vector<Resources> share_hosts(const std::vector<proto::Host>& hosts,
                                   const ResourceChoices& choices) {
  check_choices(choices, hosts.size());
  const auto chosen_budget = [&](std::size_t rank) -> std::optional<std::uint64_t> {
    if (choices.budget_bytes.empty()) return std::nullopt;
    return choices.budget_bytes[rank % choices.budget_bytes.size()];
  };
  std::map<std::string, Sharers> sharers;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (chosen_budget(rank) != 0) sharers[hosts[rank].name()].add(hosts[rank]);
  }
  std::vector<Resources> ranks(hosts.size());
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (chosen_budget(rank) == 0) continue;
    const Sharers& on_host = sharers.at(hosts[rank].name());
    ranks[rank] = {.budget_bytes = chosen_budget(rank).value_or(on_host.memory_share(hosts[rank])),
                   .threads = choices.threads.value_or(on_host.core_share(hosts[rank]))};
  }
  return ranks;
}

}  // namespace stagepipe

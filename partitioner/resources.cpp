#include "partitioner/resources.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "backend/device/providers.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/words.h"
#include "proto/control.pb.h"

namespace stagepipe {
namespace {

constexpr std::uint64_t no_ceiling = std::numeric_limits<std::uint64_t>::max();
constexpr double ten_gigabits = 1.25e9;  // In bytes.
constexpr double ethernet_latency_seconds = 100e-6;
constexpr double shared_memory_latency_seconds = 5e-6;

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

// The ranks that use one adapter share what it has free.
void share_devices(const std::vector<proto::Host>& hosts, const std::vector<RankChoices>& chosen,
                   const std::vector<RankChoices>& ceilings, std::vector<Resources>& ranks) {
  std::map<std::pair<std::string, DeviceChoice>, std::size_t> turns;
  std::map<std::pair<std::string, std::string>, std::uint64_t> sharers;
  for (auto [number, host, choices, rank] :
       std::views::zip(std::views::iota(0), hosts, chosen, ranks)) {
    if (rank.budget_bytes > 0) rank.device.choice = choices.device.value_or(DeviceChoice());
    if (!rank.has_device() || !host.has_devices()) continue;
    try {
      const proto::Adapter& adapter = choose_adapter(host.devices(), rank.device.choice,
                                                     turns[{host.name(), rank.device.choice}]++);
      rank.device.adapter = adapter;
      ++sharers[{host.name(), describe_adapter(adapter)}];
    } catch (const Error& error) {
      throw error.at(fmt::format("rank {} on {}", number, host.name()));
    }
  }
  for (auto [host, choices, ceiling, rank] : std::views::zip(hosts, chosen, ceilings, ranks)) {
    if (!rank.has_device()) continue;
    const proto::Adapter& adapter = rank.device.adapter;
    const std::uint64_t share =
        adapter.free_bytes() / std::max(sharers[{host.name(), describe_adapter(adapter)}], 1UL);
    const auto most = static_cast<std::uint64_t>(static_cast<double>(share) * budgets_share);
    rank.device.budget_bytes = choices.device_budget_bytes.value_or(
        std::min(most, ceiling.device_budget_bytes.value_or(no_ceiling)));
    if (rank.device.budget_bytes == 0) {
      fail(ErrorKind::invalid, "{} on {} has no budget; give a --device-memory above 0",
           rank.device.choice.text(), host.name());
    }
    // An integrated GPU has the memory and the power of a laptop's processor.
    if (adapter.shares_host_memory() && !adapter.is_software()) rank.speed /= 5;
  }
}

void check_list(std::string_view option, std::size_t count, std::string_view noun,
                std::size_t rank_count) {
  if (count <= 1 || count == rank_count) return;
  fail(ErrorKind::invalid, "{} lists {} for {}; give one for all, or one each", option,
       count_of(count, noun), count_of(rank_count, "rank"));
}

// Every rank's choices are among those of these ranks.
auto distinct_ranks(const ResourceChoices& choices) {
  return std::views::iota(0UZ, std::max({choices.budget_bytes.size(), choices.devices.size(),
                                         choices.cluster.size(), choices.saved.size(), 1UZ}));
}

}  // namespace

RankChoices ResourceChoices::of_rank(std::size_t rank) const {
  RankChoices chosen = rank < cluster.size() ? cluster[rank] : RankChoices();
  const auto take = [&](auto& choice, const auto& given) {
    if (!given.empty()) choice = given[rank % given.size()];
  };
  take(chosen.budget_bytes, budget_bytes);
  take(chosen.device_budget_bytes, device_budget_bytes);
  take(chosen.device, devices);
  if (!saved.empty() && !chosen.device) chosen.device = saved[rank % saved.size()].device;
  if (rank < saved.size() && !chosen.budget_bytes && saved[rank].budget_bytes == 0U)
    chosen.budget_bytes = 0;
  if (threads) chosen.threads = threads;
  return chosen;
}

bool ResourceChoices::wants_device(std::size_t rank) const {
  const RankChoices chosen = of_rank(rank);
  return chosen.device && !chosen.device->kind.empty() && chosen.budget_bytes != 0U;
}

bool ResourceChoices::has_devices() const {
  return std::ranges::any_of(distinct_ranks(*this),
                             [&](std::size_t rank) { return wants_device(rank); });
}

bool ResourceChoices::has_only_devices() const {
  return std::ranges::all_of(distinct_ranks(*this), [&](std::size_t rank) {
    return wants_device(rank) || of_rank(rank).budget_bytes == 0U;
  });
}

void check_choices(const ResourceChoices& choices, std::size_t rank_count) {
  const std::vector<std::uint64_t>& budgets = choices.budget_bytes;
  check_list("--memory", budgets.size(), "size", rank_count);
  check_list("--device", choices.devices.size(), "device", rank_count);
  check_list("--device-memory", choices.device_budget_bytes.size(), "size", rank_count);
  if (!choices.device_budget_bytes.empty() && !choices.has_devices())
    fail(ErrorKind::invalid, "--device-memory needs a rank with a --device other than cpu");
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
  std::vector<RankChoices> chosen(hosts.size());
  std::vector<RankChoices> ceilings = choices.saved;
  ceilings.resize(hosts.size());
  std::map<std::string, Sharers> sharers;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    chosen[rank] = choices.of_rank(rank);
    if (chosen[rank].budget_bytes != 0U) sharers[hosts[rank].name()].add(hosts[rank]);
  }
  std::vector<Resources> ranks(hosts.size());
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    const proto::Host& host = hosts[rank];
    const bool leaves_host = hosts[(rank + 1) % hosts.size()].name() != host.name();
    if (hosts.size() > 1)
      ranks[rank].link_bytes_per_second =
          chosen[rank].link_bytes_per_second.value_or(leaves_host ? ten_gigabits : 0);
    ranks[rank].link_latency_seconds = chosen[rank].link_latency_seconds.value_or(
        ranks[rank].link_bytes_per_second > 0 ? ethernet_latency_seconds
                                              : shared_memory_latency_seconds);
    if (chosen[rank].budget_bytes == 0U) continue;
    const Sharers& on_host = sharers.at(host.name());
    ranks[rank].budget_bytes = chosen[rank].budget_bytes.value_or(
        std::min(on_host.memory_share(host), ceilings[rank].budget_bytes.value_or(no_ceiling)));
    ranks[rank].threads = chosen[rank].threads.value_or(on_host.core_share(host));
    ranks[rank].speed = chosen[rank].speed;
    ranks[rank].reserved_bytes =
        host.resident_bytes() - std::min(host.resident_bytes(), usual_resident_bytes);
    if (rank == 0 && sharers.size() > 1) ranks[rank].reserved_bytes += weight_server_bytes;
  }
  share_devices(hosts, chosen, ceilings, ranks);
  return ranks;
}

}  // namespace stagepipe

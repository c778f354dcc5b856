#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "partitioner/devices.h"
#include "proto/program.pb.h"

namespace stagepipe {

namespace proto {
class Host;
}

inline constexpr std::uint32_t max_ranks = 4096;
inline constexpr std::uint32_t max_threads = 1024;

// Of the memory that a host has free: what its ranks get by default, and what a coordinator's queue
// is sure of beside them. The rest is headroom.
inline constexpr double budgets_share = 0.85;
inline constexpr double queue_share = 0.05;

struct HostSlots {
  std::string name;
  std::uint32_t slots = 1;
};

// What one rank has of a device. With the CPU as its choice, nothing.
struct DeviceResources {
  DeviceChoice choice;
  proto::Adapter adapter;  // Empty in a plan that is made on a host without it.
  std::uint64_t budget_bytes = 0;

  void give_to(proto::Program& program) const {
    if (choice.kind.empty()) return;
    *program.mutable_device()->mutable_adapter() = adapter;
    program.mutable_device()->set_budget_bytes(budget_bytes);
  }

  // Ranks with like devices get like cuts.
  auto operator<=>(const DeviceResources& other) const { return key() <=> other.key(); }
  bool operator==(const DeviceResources& other) const { return key() == other.key(); }

 private:
  [[nodiscard]] std::tuple<std::string, std::uint64_t, bool> key() const {
    return {choice.kind, budget_bytes, adapter.shares_host_memory()};
  }
};

// What one rank has to work with.
struct Resources {
  std::uint64_t budget_bytes = 0;  // For its whole process. With 0, it only relays.
  std::uint32_t threads = 1;
  // Of the budget, for a coordinator in the same process, or a larger MPI.
  std::uint64_t reserved_bytes = 0;
  std::uint64_t result_bytes = 0;    // Of a frame that comes back round the ring to this rank.
  double speed = 1;                  // Of each thread, where 1 is the time model's own core or GPU.
  double link_bytes_per_second = 0;  // To the next rank. 0: it is on the same host.
  DeviceResources device;
  double link_latency_seconds = 0;  // Of the smallest message to the next rank.

  [[nodiscard]] bool has_device() const { return !device.choice.kind.empty(); }
  [[nodiscard]] double pace() const { return has_device() ? speed : threads * speed; }
  auto operator<=>(const Resources&) const = default;
};

// What a cluster file says of one rank.
struct RankChoices {
  std::optional<std::uint64_t> budget_bytes;
  std::optional<std::uint32_t> threads;
  double speed = 1;
  std::optional<double> link_bytes_per_second;
  std::optional<DeviceChoice> device;
  std::optional<std::uint64_t> device_budget_bytes;
  std::optional<double> link_latency_seconds;
};

// What the user said. Whatever is left out is the rank's share of its host.
struct ResourceChoices {
  std::vector<std::uint64_t> budget_bytes;  // None, one for all, or one each.
  std::optional<std::uint32_t> threads;
  std::vector<DeviceChoice> devices;  // These two likewise.
  std::vector<std::uint64_t> device_budget_bytes;
  std::vector<RankChoices> cluster;  // None, or one each. Those above win over it.
  // A saved plan's budgets and devices, for each of its stages. A rank's share is cut down to
  // those, and it has that device unless another is chosen; replicas repeat them.
  std::vector<RankChoices> saved;

  // With the options over the cluster file.
  [[nodiscard]] RankChoices of_rank(std::size_t rank) const;
  [[nodiscard]] bool wants_device(std::size_t rank) const;
  // Whether any rank, or every rank that works, is to have one.
  [[nodiscard]] bool has_devices() const;
  [[nodiscard]] bool has_only_devices() const;
};

// Throws `invalid` if the choices do not suit that many ranks.
void check_choices(const ResourceChoices& choices, std::size_t rank_count);

// `hosts` has an entry for each rank. Those that only relay take no share. A device on a host that
// lists none must have a budget. Throws `invalid`.
[[nodiscard]] std::vector<Resources> share_hosts(const std::vector<proto::Host>& hosts,
                                                 const ResourceChoices& choices);

}  // namespace stagepipe

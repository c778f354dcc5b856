#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

// What one rank has to work with.
struct Resources {
  std::uint64_t budget_bytes = 0;  // For its whole process. With 0, it only relays.
  std::uint32_t threads = 1;
  // Of the budget, for a coordinator in the same process, or a larger MPI.
  std::uint64_t reserved_bytes = 0;
  std::uint64_t result_bytes = 0;    // Of a frame that comes back round the ring to this rank.
  double speed = 1;                  // Of each thread, where 1 is the time model's own core.
  double link_bytes_per_second = 0;  // To the next rank. 0: it is on the same host.

  [[nodiscard]] double pace() const { return threads * speed; }
  auto operator<=>(const Resources&) const = default;
};

// What a cluster file says of one rank.
struct RankChoices {
  std::optional<std::uint64_t> budget_bytes;
  std::optional<std::uint32_t> threads;
  double speed = 1;
  std::optional<double> link_bytes_per_second;
};

// What the user said. Whatever is left out is the rank's share of its host.
struct ResourceChoices {
  std::vector<std::uint64_t> budget_bytes;  // None, one for all, or one each.
  std::optional<std::uint32_t> threads;
  std::vector<RankChoices> cluster;  // None, or one each. The two above win over it.
  // A saved plan's: a rank's share is cut down to these.
  std::vector<std::uint64_t> saved_budget_bytes;
};

// Throws `invalid` if the choices do not suit that many ranks.
void check_choices(const ResourceChoices& choices, std::size_t rank_count);

// `hosts` has an entry for each rank. Those that only relay take no share.
[[nodiscard]] std::vector<Resources> share_hosts(const std::vector<proto::Host>& hosts,
                                                 const ResourceChoices& choices);

}  // namespace stagepipe

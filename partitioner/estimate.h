#pragma once

#include <algorithm>
#include <cstdint>

#include "base/byte_size.h"
#include "partitioner/costs.h"
#include "partitioner/resources.h"

// A stage's memory and time. docs/memory.md explains each term. The search for cuts relies on this:
// neither ever falls when a stage gains a node or when one of its frames grows.
namespace stagepipe {

// The program, its libraries, MPI, and the margin that a rank keeps outside its pool.
inline constexpr std::uint64_t base_process_bytes = 64_MiB;

inline constexpr std::uint64_t bytes_per_node = 8_KiB;

// Sums over the nodes from `begin` to `end`.
struct Tally {
  Position begin = 0;
  Position end = begin;
  std::uint64_t nanoseconds = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t held_bytes = 0;
  std::uint64_t state_bytes = 0;
  std::uint64_t rewritten_bytes = 0;
  std::uint64_t live_bytes = 0;
  std::uint64_t load_bytes = 0;

  // Takes in one more node.
  void grow(const Costs& costs) {
    const Costs::Node& node = costs.nodes[end++];
    nanoseconds += node.nanoseconds;
    rewritten_bytes += node.rewritten_bytes;
    live_bytes = std::max(live_bytes, node.live_bytes);
    load_bytes = std::max(load_bytes, node.load_bytes);
    for (const Costs::Holding& holding : node.holdings) {
      if (begin < holding.first_from) continue;
      weight_bytes += holding.weight_bytes;
      held_bytes += holding.held_bytes;
      state_bytes += holding.state_bytes;
    }
  }

  [[nodiscard]] static Tally over(const Costs& costs, Position begin, Position end) {
    Tally tally{.begin = begin};
    while (tally.end < end) tally.grow(costs);
    return tally;
  }
};

struct Estimate {
  std::uint64_t process_bytes = 0;
  std::uint64_t frame_bytes = 0;
  std::uint64_t total_bytes = 0;
  std::uint64_t busy_nanoseconds = 0;
  std::uint64_t send_nanoseconds = 0;

  // Between two microbatches: one is sent while the next is computed.
  [[nodiscard]] std::uint64_t nanoseconds() const {
    return std::max(busy_nanoseconds, send_nanoseconds);
  }
};

[[nodiscard]] inline Estimate estimate_stage(const Tally& tally, std::uint64_t in_bytes,
                                             std::uint64_t out_bytes, const Resources& rank) {
  constexpr std::uint64_t bytes_per_thread = 256_KiB;
  constexpr std::uint64_t copied_bytes_per_nanosecond = 2;

  const std::uint64_t process_bytes = base_process_bytes + rank.reserved_bytes +
                                      (tally.end - tally.begin) * bytes_per_node +
                                      rank.threads * bytes_per_thread;
  // Beside the microbatch being computed, two wait and one is being sent.
  const std::uint64_t frame_bytes = 2 * in_bytes + out_bytes + 2 * rank.result_bytes;
  // The pool rounds sizes up by an eighth at most.
  const std::uint64_t running_bytes = tally.live_bytes * 9 / 8 + frame_bytes;
  // A packed matrix is padded to whole panels.
  const std::uint64_t held_bytes = tally.held_bytes + (tally.held_bytes - tally.state_bytes) / 64;
  return {.process_bytes = process_bytes,
          .frame_bytes = frame_bytes,
          .total_bytes =
              process_bytes + std::max(held_bytes + std::max(tally.load_bytes, running_bytes),
                                       tally.rewritten_bytes * 5 / 2),
          .busy_nanoseconds =
              static_cast<std::uint64_t>(static_cast<double>(tally.nanoseconds) / rank.pace()) +
              (in_bytes + out_bytes) / copied_bytes_per_nanosecond,
          .send_nanoseconds =
              rank.link_bytes_per_second > 0
                  ? static_cast<std::uint64_t>(std::min(
                        static_cast<double>(out_bytes) * 1e9 / rank.link_bytes_per_second, 1e18))
                  : 0};
}

[[nodiscard]] inline Estimate estimate_stage(const Costs& costs, const Tally& tally,
                                             const Resources& rank) {
  return estimate_stage(tally, costs.cuts[tally.begin].bytes, costs.cuts[tally.end].bytes, rank);
}

}  // namespace stagepipe

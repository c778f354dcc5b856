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

// Of the host's memory, for a provider, a driver and its shader compiler; and of the device's, for
// the blocks that small buffers are cut from.
inline constexpr std::uint64_t driver_bytes = 320_MiB;
inline constexpr std::uint64_t base_device_bytes = 48_MiB;

// Sums over the nodes from `begin` to `end`.
struct StageTotals {
  Position begin = 0;
  Position end = begin;
  bool on_device = false;
  std::uint64_t nanoseconds = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t held_bytes = 0;
  std::uint64_t state_bytes = 0;
  std::uint64_t rewritten_bytes = 0;
  std::uint64_t live_bytes = 0;
  std::uint64_t load_bytes = 0;
  std::uint64_t device_held_bytes = 0;
  std::uint64_t device_state_bytes = 0;
  std::uint64_t device_live_bytes = 0;

  // Takes in one more node.
  void grow(const Costs& costs) {
    const Costs::Node& node = costs.node(end++, on_device);
    nanoseconds += node.nanoseconds;
    rewritten_bytes += node.rewritten_bytes;
    live_bytes = std::max(live_bytes, node.live_bytes);
    load_bytes = std::max(load_bytes, node.load_bytes);
    device_live_bytes = std::max(device_live_bytes, node.device_live_bytes);
    for (const Costs::HeldWeight& held_weight : node.held_weights) {
      if (begin < held_weight.first_from) continue;
      weight_bytes += held_weight.weight_bytes;
      held_bytes += held_weight.held_bytes;
      state_bytes += held_weight.state_bytes;
      device_held_bytes += held_weight.device_bytes;
      device_state_bytes += held_weight.device_state_bytes;
    }
  }

  [[nodiscard]] static StageTotals over(const Costs& costs, Position begin, Position end,
                                        bool on_device = false) {
    StageTotals totals{.begin = begin, .on_device = on_device};
    while (totals.end < end) totals.grow(costs);
    return totals;
  }
};

struct Estimate {
  std::uint64_t process_bytes = 0;
  std::uint64_t frame_bytes = 0;
  std::uint64_t total_bytes = 0;  // Of the host's memory.
  std::uint64_t device_bytes = 0;
  std::uint64_t busy_nanoseconds = 0;
  std::uint64_t send_nanoseconds = 0;

  [[nodiscard]] std::uint64_t largest_bytes() const { return std::max(total_bytes, device_bytes); }

  // Between two microbatches: one is sent while the next is computed.
  [[nodiscard]] std::uint64_t nanoseconds() const {
    return std::max(busy_nanoseconds, send_nanoseconds);
  }
};

[[nodiscard]] inline Estimate estimate_stage(const StageTotals& totals, std::uint64_t in_bytes,
                                             std::uint64_t out_bytes, const Resources& rank) {
  constexpr std::uint64_t bytes_per_thread = 256_KiB;
  constexpr std::uint64_t copied_bytes_per_nanosecond = 2;

  constexpr std::uint64_t device_wait_nanoseconds =
      200'000;  // For its results, once they are done.
  const bool uses_device = totals.on_device && totals.end > totals.begin;
  const std::uint64_t device_bytes =
      uses_device ? base_device_bytes + totals.device_held_bytes + totals.device_live_bytes : 0;
  const std::uint64_t process_bytes =
      base_process_bytes + rank.reserved_bytes + (uses_device ? driver_bytes : 0) +
      (totals.end - totals.begin) * bytes_per_node + rank.threads * bytes_per_thread;
  // Beside the microbatch being computed, two wait and one is being sent.
  const std::uint64_t frame_bytes = 2 * in_bytes + out_bytes + 2 * rank.result_bytes;
  // The pool rounds sizes up by an eighth at most.
  const std::uint64_t running_bytes = totals.live_bytes * 9 / 8 + frame_bytes;
  // A packed matrix is padded to whole panels.
  const std::uint64_t held_bytes =
      totals.held_bytes + (totals.held_bytes - totals.state_bytes) / 64;
  return {.process_bytes = process_bytes,
          .frame_bytes = frame_bytes,
          .total_bytes = process_bytes +
                         (rank.device.adapter.shares_host_memory() ? device_bytes : 0) +
                         std::max(held_bytes + std::max(totals.load_bytes, running_bytes),
                                  totals.rewritten_bytes * 5 / 2),
          .device_bytes = device_bytes,
          .busy_nanoseconds =
              static_cast<std::uint64_t>(static_cast<double>(totals.nanoseconds) / rank.pace()) +
              (in_bytes + out_bytes) / copied_bytes_per_nanosecond +
              (uses_device ? device_wait_nanoseconds : 0),
          .send_nanoseconds =
              rank.link_bytes_per_second > 0
                  ? static_cast<std::uint64_t>(std::min(
                        static_cast<double>(out_bytes) * 1e9 / rank.link_bytes_per_second, 1e18))
                  : 0};
}

[[nodiscard]] inline Estimate estimate_stage(const Costs& costs, const StageTotals& totals,
                                             const Resources& rank) {
  return estimate_stage(totals, costs.cuts[totals.begin].bytes, costs.cuts[totals.end].bytes, rank);
}

}  // namespace stagepipe

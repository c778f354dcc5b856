#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "partitioner/costs.h"
#include "partitioner/resources.h"

namespace stagepipe {

enum class Balance : std::uint8_t {
  time,    // The fastest slowest stage; among those, the smallest largest stage.
  memory,  // The other way round.
};

// Whether a rank must get at least one node, must get none, or may do either.
enum class Role : std::uint8_t { work, relay, either };

// Rank r has the nodes from entry r to entry r + 1.
using Cuts = std::vector<Position>;

// The best cuts that keep every rank within its budget; nothing if there are none.
// A rank whose budget is 0 is left out of all memory figures, and its role must be `relay`.
[[nodiscard]] std::optional<Cuts> best_cuts(const Costs& costs, const std::vector<Resources>& ranks,
                                            const std::vector<Role>& roles, Balance balance);

// Whether `best_cuts` would find any; much quicker.
[[nodiscard]] bool fits(const Costs& costs, const std::vector<Resources>& ranks,
                        const std::vector<Role>& roles);

// The largest stage's memory, and the slowest stage's time.
struct Bottleneck {
  std::uint64_t bytes = 0;
  std::uint64_t nanoseconds = 0;
};
[[nodiscard]] Bottleneck bottleneck_of(const Costs& costs, const std::vector<Resources>& ranks,
                                       const Cuts& cuts);

// By more than 5%, in what is balanced. Less is within what the estimates can tell apart.
[[nodiscard]] bool is_clearly_better(const Bottleneck& one, const Bottleneck& other,
                                     Balance balance);

}  // namespace stagepipe

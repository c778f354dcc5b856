#pragma once

#include <functional>
#include <stop_token>
#include <vector>

#include "engine/parts.h"

namespace stagepipe {

struct Generated {
  Tokens tokens;
  std::int64_t began_ns = 0;
  std::vector<std::int64_t> token_ns;  // When each came.
};

// Numbered generations. Each callback runs on the thread that calls `run_generations`.
struct Generations {
  std::size_t count = 0;
  std::size_t streams = 1;  // How many run at once.
  std::function<Generation(std::size_t index)> prompt;
  std::function<void(std::size_t index, std::expected<Generated, Error>)> take;
};

// Returns how many it ran: fewer than all if `drain` came first. `give_up` fails those that run.
std::size_t run_generations(Engine& engine, const Generations& generations,
                            const std::stop_token& drain, const std::stop_token& give_up);

// The same for the same seed. It shares no prefix.
[[nodiscard]] Generation random_prompt(const Workload& workload, std::size_t length,
                                       std::size_t new_tokens, std::uint64_t seed);

}  // namespace stagepipe

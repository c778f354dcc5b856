#pragma once

#include <functional>
#include <stop_token>

#include "engine/parts.h"

namespace stagepipe {

// Numbered requests. Each callback runs on the thread that calls `run_batch`, and an Error that
// `read` or `take` throws fails that request alone.
struct Batch {
  std::size_t count = 0;
  std::function<NamedValues(std::size_t index, Pool& pool)> read;
  std::function<void(std::size_t index, const NamedValues& outputs)> take;
  std::function<void(std::size_t index, const Error& error)> failed;
};

// Keeps the pipeline full, reading only as far ahead as that needs, and logs progress. Returns how
// many requests it ran: fewer than all if `drain` came first, or the pipeline stopped taking them.
// With --state, they are one sequence, which ends at a step that fails.
std::size_t run_batch(Engine& engine, const Batch& batch, const std::stop_token& drain,
                      const std::stop_token& give_up);

}  // namespace stagepipe

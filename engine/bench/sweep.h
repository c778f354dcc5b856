#pragma once

#include "engine/bench/bench_options.h"
#include "engine/options/engine_options.h"
#include "proto/bench.pb.h"

namespace stagepipe {

// Starts an engine on each number of ranks in turn, and measures it. `chosen` have been resolved.
[[nodiscard]] proto::Benchmark sweep_ranks(EngineOptions chosen, BenchOptions options,
                                           const std::stop_token& drain,
                                           const std::stop_token& give_up);

}  // namespace stagepipe

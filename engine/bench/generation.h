#pragma once

#include "engine/bench/bench_options.h"
#include "engine/parts.h"
#include "proto/bench.pb.h"

namespace stagepipe {

// Times jobs of `streams` generations that all begin at once, from the samples' tokens or random
// ones. Throws the first error of any.
[[nodiscard]] proto::Benchmark::Run measure_generation(Engine& engine, const BenchOptions& options,
                                                       const std::vector<NamedValues>& samples,
                                                       std::uint32_t streams,
                                                       const std::stop_token& stop);

}  // namespace stagepipe

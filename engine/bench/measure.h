#pragma once

#include "engine/bench/bench_options.h"
#include "engine/parts.h"
#include "proto/bench.pb.h"

namespace stagepipe {

// On a pipeline that has started: one run, or for a decoder one for each number of streams. They
// lack only their speed-up and efficiency.
[[nodiscard]] std::vector<proto::Benchmark::Run> measure(Engine& engine,
                                                         const BenchOptions& options,
                                                         const std::stop_token& stop);

}  // namespace stagepipe

#pragma once

#include "cli/commands/commands.h"
#include "proto/bench.pb.h"

namespace stagepipe {

// Times jobs of `streams` generations that all begin at once, from the samples' tokens or random
// ones. Throws the first error of any.
[[nodiscard]] proto::Benchmark::Run measure_generation(Pipeline& pipeline,
                                                       const BenchCommand& command,
                                                       const std::vector<NamedValues>& samples,
                                                       std::uint32_t streams,
                                                       const std::stop_token& stop);

}  // namespace stagepipe

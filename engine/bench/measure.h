#pragma once

#include "cli/commands/commands.h"
#include "proto/bench.pb.h"

namespace stagepipe {

// On a pipeline that has started: one run, or for a decoder one for each number of streams. They
// lack only their speed-up and efficiency.
[[nodiscard]] std::vector<proto::Benchmark::Run> measure(Pipeline& pipeline,
                                                         const BenchCommand& command,
                                                         const std::stop_token& stop);

}  // namespace stagepipe

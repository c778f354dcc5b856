#pragma once

#include "cli/commands/commands.h"
#include "proto/bench.pb.h"

namespace stagepipe {

// One run, on a pipeline that has started; all but its speed-up and efficiency.
[[nodiscard]] proto::Benchmark::Run measure(Pipeline& pipeline, const BenchCommand& command,
                                            const std::stop_token& stop);

}  // namespace stagepipe

#pragma once

#include <vector>

#include "proto/control.pb.h"
#include "runtime/program_runner.h"
#include "tensor/pool.h"

namespace stagepipe {

// All but what only the Stage knows.
[[nodiscard]] proto::RankReport describe_memory(const proto::Host& host,
                                                const proto::Plan::Stage& planned,
                                                const Pool& pool);

// Whether the weight cache can be written to, and its room.
[[nodiscard]] proto::Measurement describe_cache(const proto::Setup& setup);

[[nodiscard]] proto::Profile describe_profile(
    const proto::Plan::Stage& planned, const std::vector<ProgramRunner::SegmentProfile>& nodes);

}  // namespace stagepipe

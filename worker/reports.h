#pragma once

#include <vector>

#include "proto/control.pb.h"
#include "stagepipe/session.h"
#include "tensor/pool.h"

namespace stagepipe {

// All but what only the Stage knows.
[[nodiscard]] proto::RankReport describe_memory(const proto::Host& host,
                                                const proto::Plan::Stage& planned,
                                                const Pool& pool);

// Whether the weight cache can be written to, and its room.
[[nodiscard]] proto::Measurement describe_cache(const proto::Setup& setup);

[[nodiscard]] proto::Profile describe_profile(std::uint32_t rank,
                                              const std::vector<NodeProfile>& nodes);

}  // namespace stagepipe

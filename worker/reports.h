#pragma once

#include <vector>

#include "proto/control.pb.h"
#include "stagepipe/session.h"

namespace stagepipe {

[[nodiscard]] proto::Profile describe_profile(std::uint32_t rank,
                                              const std::vector<NodeProfile>& nodes);

}  // namespace stagepipe

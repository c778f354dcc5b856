#pragma once

#include <stop_token>
#include <vector>

#include "proto/control.pb.h"
#include "worker/weights/weight_supply.h"

namespace stagepipe {

// The median seconds of each piece. Only one piece's weights are in memory at a time.
[[nodiscard]] std::vector<double> time_pieces(proto::Trial trial, WeightSupply& weights,
                                              const std::stop_token& stop);

}  // namespace stagepipe

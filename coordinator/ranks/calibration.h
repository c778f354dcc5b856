#pragma once

#include <stop_token>

#include "coordinator/ranks/ranks.h"
#include "partitioner/planning/sized_model.h"
#include "proto/calibration.pb.h"

namespace stagepipe {

enum class Calibrate : std::uint8_t { no, once, again };

// Times the model's pieces on each rank, and the links. With `once`, takes what an earlier start
// measured for the same model, sizes, build, hosts, threads and devices, if there was one.
[[nodiscard]] proto::Calibration calibrate(const SizedModel& model, Ranks& ranks,
                                           const std::vector<proto::Host>& hosts,
                                           const std::vector<Resources>& resources, Calibrate when,
                                           const std::stop_token& stop);

}  // namespace stagepipe

#pragma once

#include <string>

#include "proto/bench.pb.h"

namespace stagepipe {

[[nodiscard]] std::string format_benchmark(const proto::Benchmark& benchmark);

// Throughput over ranks, with each run's spread, beside the ideal.
[[nodiscard]] std::string plot_benchmark(const proto::Benchmark& benchmark);

}  // namespace stagepipe

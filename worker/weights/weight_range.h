#pragma once

#include <stop_token>
#include <string>

#include "base/watched_file.h"
#include "proto/weights.pb.h"

namespace stagepipe {

inline constexpr std::uint64_t weight_chunk_bytes = std::uint64_t{1} << 20U;

// `count` bytes of the tensor, from its byte `begin`.
[[nodiscard]] std::string read_range(const WatchedFile& file, const proto::WeightRange& range,
                                     std::uint64_t begin, std::uint64_t count);

[[nodiscard]] std::string hash_range(const WatchedFile& file, const proto::WeightRange& range,
                                     const std::stop_token& stop);

}  // namespace stagepipe

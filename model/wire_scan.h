#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>

#include "base/watched_file.h"

namespace stagepipe {

// The `location` that `scan_model` gives to data inside the model's own file. No path has a NUL.
inline constexpr std::string_view own_file_location{"\0", 1};

enum class ScanFault : std::uint8_t { cut_short, malformed };
using ScanResult = std::expected<std::string, ScanFault>;

// The ModelProto in `file`, serialised again with each large tensor's data replaced by an external
// data reference to its byte range. Walks the protobuf wire format and seeks past that data.
// Data stored as varints or strings has no such range, and is read.
[[nodiscard]] ScanResult scan_model(const WatchedFile& file);

}  // namespace stagepipe

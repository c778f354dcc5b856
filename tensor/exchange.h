#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "stagepipe/buffer.h"

namespace stagepipe {

// Gives these bytes to the other members of a tensor group, and returns what each member gave at
// the meeting of that number, in order. It blocks, and throws if any of them will not come.
using Exchange =
    std::function<std::vector<Buffer>(std::uint32_t meeting, std::span<const std::byte> own)>;

}  // namespace stagepipe

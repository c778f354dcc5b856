#pragma once

#include <span>

#include "stagepipe/buffer.h"

namespace stagepipe {

[[nodiscard]] inline std::size_t total_bytes(std::span<const Buffer> buffers) {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.size();
  return bytes;
}

}  // namespace stagepipe

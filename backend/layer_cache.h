#pragma once

#include <atomic>
#include <cstdint>

#include "stagepipe/buffer.h"

namespace stagepipe {

// One layer's blocks or slots. They start as zeros, and take memory only as they are first written.
class LayerCache {
 public:
  LayerCache(std::size_t units, std::size_t unit_bytes);

  // Call it for the highest one before a microbatch uses any.
  void note_use(std::size_t unit);
  [[nodiscard]] std::byte* unit(std::size_t number) const {
    return bytes_.data() + number * unit_bytes_;
  }
  // Thread-safe.
  [[nodiscard]] std::uint64_t used_bytes() const { return used_units_ * unit_bytes_; }

 private:
  std::size_t unit_bytes_;
  Buffer bytes_;
  std::atomic<std::size_t> used_units_ = 0;
};

}  // namespace stagepipe

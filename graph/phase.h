#pragma once

#include <cstdint>
#include <string_view>

namespace stagepipe {

// An encoder-decoder is one graph of three that never meet, and a frame is for one of them. All
// nodes of any other model count as the first.
enum class Phase : std::uint8_t {
  decoder,
  encoder,
  cross,  // It makes each decoder layer's keys and values of the encoder's result.
};

inline constexpr const char* encoder_prefix = "stagepipe.encoder/";
inline constexpr const char* cross_prefix = "stagepipe.cross/";

// Of an input or an output.
[[nodiscard]] inline Phase phase_of(std::string_view name) {
  if (name.starts_with(encoder_prefix)) return Phase::encoder;
  return name.starts_with(cross_prefix) ? Phase::cross : Phase::decoder;
}

}  // namespace stagepipe

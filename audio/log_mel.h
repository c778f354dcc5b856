#pragma once

#include <cstddef>
#include <span>

namespace stagepipe {

// What Whisper hears: frames of 25 ms, one each 10 ms.
inline constexpr int speech_rate = 16000;
inline constexpr std::size_t samples_per_frame = 160;

// Fills `features`, which is [bands, frames]. Silence follows the samples.
void log_mel(std::span<const float> samples, std::size_t bands, std::span<float> features);

}  // namespace stagepipe

#include "audio/log_mel.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <ranges>
#include <vector>

#include <unsupported/Eigen/FFT>

namespace stagepipe {
namespace {

constexpr std::ptrdiff_t frame_length = 400;

struct MelBand {
  std::size_t first_bin = 0;
  std::vector<double> weights;
};

// Slaney's scale: linear up to 1 kHz, which is 15, and 27 more for each factor of 6.4.
double hertz_of(double mel) {
  return mel < 15 ? mel * 200 / 3 : 1000 * std::pow(6.4, (mel - 15) / 27);
}

// Triangles of equal area, up to half the rate.
std::vector<MelBand> mel_bands(std::size_t count) {
  const double step =
      (15 + 27 * std::log(speech_rate / 2000.0) / std::log(6.4)) / static_cast<double>(count + 1);
  std::vector<MelBand> bands(count);
  for (const auto [index, band] : std::views::enumerate(bands)) {
    const auto first = static_cast<double>(index);
    const auto corner = [&](double offset) { return hertz_of(step * (first + offset)); };
    const double low = corner(0);
    const double middle = corner(1);
    const double high = corner(2);
    for (std::ptrdiff_t bin = 0; bin <= frame_length / 2; ++bin) {
      const double hertz = static_cast<double>(bin) * speech_rate / frame_length;
      const double height =
          std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
      if (height <= 0) continue;
      if (band.weights.empty()) band.first_bin = bin;
      band.weights.push_back(height * 2 / (high - low));
    }
  }
  return bands;
}

}  // namespace

void log_mel(std::span<const float> samples, std::size_t bands, std::span<float> features) {
  constexpr float lowest = -10;
  const std::size_t frames = features.size() / bands;
  const auto last = static_cast<std::ptrdiff_t>(frames * samples_per_frame) - 1;
  const std::vector<MelBand> filters = mel_bands(bands);
  std::vector<double> hann(frame_length);
  for (const auto [index, weight] : std::views::enumerate(hann))
    weight = (1 - std::cos(2 * std::numbers::pi * static_cast<double>(index) / frame_length)) / 2;

  Eigen::FFT<double> fft;
  std::vector<double> frame(frame_length);
  std::vector<std::complex<double>> spectrum;
  std::ranges::fill(features, lowest);
  for (std::size_t index = 0; index < frames; ++index) {
    const auto start = static_cast<std::ptrdiff_t>(index * samples_per_frame) - frame_length / 2;
    if (start >= std::ssize(samples)) break;
    for (std::ptrdiff_t offset = 0; offset < frame_length; ++offset) {
      const std::ptrdiff_t place = last - std::abs(last - std::abs(start + offset));  // Mirrored.
      frame[offset] = place >= 0 && place < std::ssize(samples) ? samples[place] * hann[offset] : 0;
    }
    fft.fwd(spectrum, frame);
    for (const auto& [band, filter] : std::views::enumerate(filters)) {
      double power = 0;
      for (const auto [bin, weight] : std::views::enumerate(filter.weights))
        power += weight * std::norm(spectrum[filter.first_bin + bin]);
      features[band * frames + index] = std::max(static_cast<float>(std::log10(power)), lowest);
    }
  }
  const float floor = std::ranges::max(features) - 8;
  for (float& feature : features) feature = (std::max(feature, floor) + 4) / 4;
}

}  // namespace stagepipe

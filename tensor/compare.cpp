#include "tensor/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace stagepipe {
namespace {

// The largest finite magnitude below any outliers. Those are large, and lie above a gap that is
// too wide to have come about by chance, for the number of elements below it.
template <class Element>
double usual_magnitude(std::span<const Element> elements) {
  constexpr double least_outlier = 16;
  constexpr double least_gap = 16;
  constexpr double least_odds = 4096;
  constexpr int lowest_exponent = -160;
  struct Octave {
    double least = std::numeric_limits<double>::infinity();
    double largest = 0;
    double count = 0;
  };
  std::vector<Octave> octaves(std::numeric_limits<double>::max_exponent - lowest_exponent);
  for (const Element element : elements) {
    const double size = std::fabs(static_cast<double>(element));
    if (!std::isfinite(size)) continue;
    Octave& octave = octaves[std::max(std::ilogb(size), lowest_exponent) - lowest_exponent];
    octave = {std::min(octave.least, size), std::max(octave.largest, size), octave.count + 1};
  }
  Octave below;
  for (const Octave& octave : octaves) {
    if (octave.count == 0) continue;
    const double gap = octave.least / (below.largest > 0 ? below.largest : 1);
    if (octave.least > least_outlier && gap >= least_gap &&
        std::pow(gap, below.count) >= least_odds)
      break;
    below = {.largest = octave.largest, .count = below.count + octave.count};
  }
  return below.largest;
}

template <class Element>
std::expected<double, std::string> compare_floats(const Value& actual, const Value& expected,
                                                  double tolerance) {
  const std::span<const Element> ours = actual.bytes.as<const Element>();
  const std::span<const Element> theirs = expected.bytes.as<const Element>();
  const double scale = usual_magnitude(theirs);
  double worst = 0;
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    const auto got = static_cast<double>(ours[i]);
    const auto wanted = static_cast<double>(theirs[i]);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    const double difference = std::fabs(got - wanted) / std::max(scale, std::fabs(wanted));
    if (!(difference <= tolerance)) {
      return std::unexpected(fmt::format("element {} is {}, not {}", i, got, wanted));
    }
    worst = std::max(worst, difference);
  }
  return worst;
}

// The last byte of 2-bit and 4-bit elements may end in padding, which holds anything.
bool have_same_bits(const Value& one, const Value& other) {
  const std::size_t last_bits = element_count(one.shape).value_or(0) * element_bits(one.type) % 8;
  if (last_bits == 0) return one.bytes.text() == other.bytes.text();
  const std::size_t whole = one.bytes.size() - 1;
  return one.bytes.text().substr(0, whole) == other.bytes.text().substr(0, whole) &&
         ((one.bytes.span()[whole] ^ other.bytes.span()[whole]) << (8 - last_bits)) == std::byte{0};
}

}  // namespace

std::expected<double, std::string> compare(const Value& actual, const Value& expected) {
  if (actual.type != expected.type || actual.shape != expected.shape) {
    return std::unexpected(fmt::format("it is {} {}, not {} {}", name_of(actual.type),
                                       format_shape(actual.shape), name_of(expected.type),
                                       format_shape(expected.shape)));
  }
  switch (expected.type) {
    case DataType::fp16:
      return compare_floats<Half>(actual, expected, 1e-2);
    case DataType::bf16:
      return compare_floats<BFloat>(actual, expected, 1e-2);
    case DataType::fp32:
      return compare_floats<float>(actual, expected, 1e-4);
    case DataType::fp64:
      return compare_floats<double>(actual, expected, 1e-4);
    default:
      if (have_same_bits(actual, expected)) return 0;
      return std::unexpected("its elements differ");
  }
}

}  // namespace stagepipe

#include "base/byte_size.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

std::optional<double> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t prefix = std::string_view("kmgt").find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const std::string_view rest = unit.substr(1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024.0, prefix + 1);
  if (rest == "b") return std::pow(1000.0, prefix + 1);
  return std::nullopt;
}

}  // namespace

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  const int decimals = unit == 0 || amount >= 100 ? 0 : 1;
  return fmt::format("{:.{}f} {}", amount, decimals, units.at(unit));
}

std::uint64_t parse_bytes(std::string_view text) {
  const std::string lower = lowercase(trim(text));
  double amount = 0;
  const auto [rest, error] = std::from_chars(lower.data(), lower.data() + lower.size(), amount);
  const std::optional<double> unit = unit_bytes(trim(rest));
  if (error != std::errc{} || !unit || !(amount >= 0) || amount * *unit > 0x1p53) {
    fail(ErrorKind::invalid, "{} is not a size; write it like 512MiB, 2g or 1.5 GiB", quote(text));
  }
  return static_cast<std::uint64_t>(std::llround(amount * *unit));
}

}  // namespace stagepipe

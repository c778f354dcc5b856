#include "base/correlation_id.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <ostream>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

static_assert(std::endian::native == std::endian::little, "frames and tensors are little-endian");

constexpr std::byte number_kind{0};
constexpr std::byte string_kind{1};

}  // namespace

CorrelationId::CorrelationId(std::string_view text) : value_(std::string(text)) {
  if (text.size() > max_string_bytes) {
    fail(ErrorKind::invalid, "a correlation ID holds at most {} bytes, and this one has {}",
         max_string_bytes, text.size());
  }
}

bool CorrelationId::is_set() const {
  return number() != nullptr ? *number() != 0 : !text()->empty();
}

std::size_t CorrelationId::save(std::span<std::byte, max_saved_bytes> destination) const {
  const std::span<const std::byte> content = number() != nullptr
                                                 ? std::as_bytes(std::span(number(), 1))
                                                 : std::as_bytes(std::span(*text()));
  destination[0] = number() != nullptr ? number_kind : string_kind;
  destination[1] = static_cast<std::byte>(content.size());
  std::ranges::copy(content, destination.begin() + 2);
  return 2 + content.size();
}

CorrelationId CorrelationId::load(std::span<const std::byte> source) {
  if (source.size() >= 2 && source.size() - 2 >= std::to_integer<std::size_t>(source[1])) {
    const auto content = source.subspan(2, std::to_integer<std::size_t>(source[1]));
    if (source[0] == string_kind) {
      return CorrelationId({reinterpret_cast<const char*>(content.data()), content.size()});
    }
    if (source[0] == number_kind && content.size() == sizeof(std::uint64_t)) {
      std::uint64_t number = 0;
      std::memcpy(&number, content.data(), sizeof number);
      return CorrelationId(number);
    }
  }
  fail(ErrorKind::invalid, "these {} bytes are not a saved correlation ID", source.size());
}

std::string CorrelationId::saved() const {
  std::array<std::byte, max_saved_bytes> bytes{};
  return {reinterpret_cast<const char*>(bytes.data()), save(bytes)};
}

std::string CorrelationId::to_string() const {
  return number() != nullptr ? std::to_string(*number()) : quote(*text());
}

std::ostream& operator<<(std::ostream& stream, const CorrelationId& id) {
  return stream << id.to_string();
}

}  // namespace stagepipe

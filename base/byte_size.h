#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stagepipe {

constexpr std::uint64_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::uint64_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::uint64_t operator""_GiB(unsigned long long count) { return count << 30U; }

// As a person reads it: "512 B", "1.5 KiB", "301 MiB".
[[nodiscard]] std::string format_bytes(std::uint64_t bytes);

// Reads "2g", "2 GiB", "1.5Gi" (powers of 1024), "2GB" (powers of 1000) or a count of bytes, in
// any letter case. Throws `invalid` otherwise.
[[nodiscard]] std::uint64_t parse_bytes(std::string_view text);

}  // namespace stagepipe

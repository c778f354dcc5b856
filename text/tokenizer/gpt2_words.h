#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace stagepipe::tokenizing {

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Writes where each of that pattern's matches ends, many times faster than Oniguruma, and returns
// their number. `text` is not empty, and `ends` has room for one a byte.
[[nodiscard]] std::size_t find_gpt2_words(std::string_view text, std::uint32_t* ends);

}  // namespace stagepipe::tokenizing

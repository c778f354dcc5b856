#pragma once

#include <cstddef>
#include <string_view>

namespace stagepipe::tokenizing {

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Where that pattern's match at `begin` ends. Many times faster than Oniguruma.
[[nodiscard]] std::size_t gpt2_word_end(std::string_view text, std::size_t begin);

}  // namespace stagepipe::tokenizing

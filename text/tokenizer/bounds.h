#pragma once

#include <chrono>
#include <cstddef>

#include "base/byte_size.h"

namespace stagepipe::tokenizing {

// A file past one of these is refused at load.
constexpr std::size_t max_file_bytes = 128_MiB;  // Gemma 3's has 32 MiB,
constexpr std::size_t max_tokens = 1U << 21U;    // and 262,145 tokens.
constexpr std::size_t max_spelling_bytes = 2_KiB;
constexpr std::size_t max_trie_bytes = 16_MiB;  // Of spellings that are searched for in a text.
constexpr std::size_t max_json_depth = 32;
constexpr std::size_t max_steps = 64;  // Of one component's sequence, or items of a template.
constexpr std::size_t max_pattern_bytes = 16_KiB;
constexpr unsigned max_pattern_depth = 64;

// A text past one of these is `does_not_fit`.
constexpr std::size_t max_text_bytes = 16_MiB;
constexpr unsigned max_pattern_stack = 1U << 22U;  // Entries: about one for each matched character.
// A text may grow to this many bytes, or tokens, for each of its own. NFKC can make 11 of one.
constexpr std::size_t max_growth = 32;
constexpr std::size_t growth_slack = 4_KiB;
// The thread's own processor time, so a busy host does not count. Real files take a tenth of it.
constexpr std::chrono::microseconds max_time_per_byte{5};
constexpr std::chrono::seconds time_slack{1};

}  // namespace stagepipe::tokenizing

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/frame.pb.h"
#include "stagepipe/generation.h"

namespace stagepipe {

enum class GenerationId : std::uint64_t {};

[[nodiscard]] inline proto::Sampling greedy_sampling() {
  proto::Sampling sampling;
  sampling.set_top_p(1);
  return sampling;
}

// What scheduling needs to know of a Generation and its call.
struct Prompt {
  Tokens tokens;
  std::size_t max_tokens = 128;
  proto::Sampling sampling = greedy_sampling();
  Tokens stop_tokens;
  std::uint64_t priority = 0;    // As a request's.
  std::int64_t deadline_ns = 0;  // Likewise. It is for the last token.
  // Prompts share cached prefixes only if these are equal. With none, it shares nothing.
  std::optional<std::string> cache_salt;
  std::size_t source_length = 0;  // For an encoder-decoder, whose `tokens` are its decoder's.
};

struct GenerationCounts {
  std::size_t running = 0;
  std::size_t waiting = 0;
  // Of all replicas. Idle prefixes, which make way for anything, are not in use.
  std::size_t cache_tokens = 0;
  std::size_t used_cache_tokens = 0;
  // So far.
  std::uint64_t prompt_tokens = 0;
  std::uint64_t prefix_hit_tokens = 0;
  std::uint64_t pauses = 0;
  // Guesses that were run, and then checked or dropped; and those of them that were right.
  std::uint64_t guesses = 0;
  std::uint64_t right_guesses = 0;
};

}  // namespace stagepipe

#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/threads.h"

namespace stagepipe::kernels {

struct InstructionSet;

// One layer's keys and values, in blocks that sequences take as they grow. For each head, a block
// holds keys as [size, tokens], so that a vector has one score a token, then values as
// [tokens, padded size].
struct CacheForm {
  static constexpr std::size_t block_tokens = 16;
  static constexpr std::size_t max_size = 1024;

  std::size_t heads = 0;
  std::size_t size = 0;
  bool is_fp16 = false;

  [[nodiscard]] std::size_t padded_size() const { return (size + 15) / 16 * 16; }
  [[nodiscard]] std::size_t head_elements() const { return block_tokens * (size + padded_size()); }
  [[nodiscard]] std::size_t block_bytes() const {
    return heads * head_elements() * (is_fp16 ? 2 : 4);
  }
};

// A token's place, and the sines and cosines that turn its query and key. Null: none do.
struct TokenPlace {
  std::size_t position = 0;
  const std::int32_t* blocks = nullptr;  // Its sequence's.
  const float* cosines = nullptr;
  const float* sines = nullptr;
};

// Attention for the tokens of any number of sequences, each sequence's in a row and in order. A
// token sees the keys up to its position. Every key is read from the cache, and in order: so a
// token's result does not depend on which tokens come with it.
struct Attention {
  // Rows of floats that need not lie side by side.
  struct Rows {
    const float* first = nullptr;
    std::size_t stride = 0;
  };

  CacheForm form;
  std::byte* cache = nullptr;  // It starts as zeros.
  std::size_t heads = 0;       // Of the query: a multiple of the cache's.
  float scale = 1;
  float softcap = 0;             // 0: none.
  std::size_t window = 0;        // It counts the token itself. 0: none.
  const float* sinks = nullptr;  // If given: for each head, a score that only takes its share.
  // If given: [heads, bias_length], added to the scores. The last is for the token's own key.
  const float* biases = nullptr;
  std::size_t bias_length = 0;
  std::size_t turned_pairs = 0;
  bool interleaved = false;  // Whether a pair is two neighbours.

  const TokenPlace* tokens = nullptr;
  std::size_t token_count = 0;
  Rows queries;
  Rows keys;
  Rows values;
  float* result = nullptr;  // [tokens, heads, size]
};

// Puts the keys and values in the cache. False if one of them is not a finite number of the cache's
// type; the cache then still holds only finite ones.
[[nodiscard]] bool store_keys(const Attention& attention, const InstructionSet& set,
                              const Threads& threads);
void attend(const Attention& attention, const InstructionSet& set, const Threads& threads);

// What each thread keeps for itself, once it has attended at this length.
[[nodiscard]] std::size_t attention_scratch_floats(std::size_t length, std::size_t size);

// Some of the queries that share a head of the cache. They count through a token's heads, and then
// through the tokens, which are all of one sequence.
struct QueryTile {
  static constexpr std::size_t max_queries = 6;

  std::size_t head = 0;
  std::size_t first = 0;
  std::size_t count = 0;
  bool is_cold = false;  // Nothing has read that head's keys just before.
};

}  // namespace stagepipe::kernels

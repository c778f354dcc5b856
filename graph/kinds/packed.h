#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/probe.h"
#include "graph/signature.h"

namespace stagepipe {

// A packed decoder takes all the tokens of a microbatch as one row, from any number of sequences,
// and gives logits for some of them. It has those of these inputs that it reads.
struct PackedInput {
  static constexpr const char* tokens = "packed.tokens";        // [1, tokens]
  static constexpr const char* positions = "packed.positions";  // [1, tokens]
  // How long the mask would be if the export's own loop read this token. [1, tokens]
  static constexpr const char* mask_lengths = "packed.mask_lengths";
  // Where each sequence's tokens begin, and where the last one's end. [sequences + 1]
  static constexpr const char* cumulative_lengths = "packed.cumulative_lengths";
  static constexpr const char* past_lengths = "packed.past_lengths";  // [sequences]
  static constexpr const char* block_table = "packed.block_table";    // [sequences, blocks]
  static constexpr const char* window_table = "packed.window_table";  // For layers with a window.
  // Where each sequence's state is, or -1 for zeros; and where it goes. [sequences, 2]
  static constexpr const char* state_slots = "packed.state_slots";
  // As `past_lengths` and `block_table`, of the encoder's result.
  static constexpr const char* source_lengths = "packed.source_lengths";
  static constexpr const char* source_table = "packed.source_table";
  static constexpr const char* sampled_rows = "packed.sampled_rows";  // [rows of logits]
};

// Where a sequence's other caches are, if its model has them.
struct OtherPlaces {
  std::vector<std::int32_t> window_blocks;  // Empty: the same as its other blocks.
  std::int32_t state_before = -1;
  std::int32_t state_after = 0;
  std::vector<std::int32_t> source_blocks;
  std::size_t source_length = 0;
};

// One sequence's part of a microbatch.
struct PackedRun {
  std::span<const std::int64_t> tokens;
  std::size_t past_length = 0;
  std::size_t prompt_length = 0;
  std::span<const std::int32_t> blocks;  // Enough for the past and the tokens.
  std::size_t sampled = 0;               // So many of its last tokens get logits.
  OtherPlaces places;
};

[[nodiscard]] std::vector<ValueInfo> packed_input_types();
// Those that the signature has. If no run is sampled, the first token is: some operators fail on no
// rows.
[[nodiscard]] NamedValues packed_inputs(const Signature& signature,
                                        std::span<const PackedRun> runs);

// A microbatch's extent. Each of its sequences is sampled, and so is each guess.
struct PackedExtent {
  std::size_t tokens = 1;
  std::size_t sequences = 1;
  std::size_t context = 1;
  std::size_t guesses = 0;
  std::size_t source_length = 1;
};
[[nodiscard]] InputShapes packed_shapes(const PackedExtent& extent);
// Inputs of that extent, whose sequences all end at the context's end, in block 0.
[[nodiscard]] NamedValues sample_packed_inputs(const Signature& signature,
                                               const PackedExtent& extent);
[[nodiscard]] std::size_t blocks_for(std::size_t tokens);

}  // namespace stagepipe

#include "partitioner/planning/capacity.h"

#include <algorithm>

#include "base/error.h"
#include "graph/kinds/packed.h"
#include "kernels/attention.h"
#include "partitioner/planning/prepared_model.h"

namespace stagepipe {
namespace {

constexpr std::uint32_t usual_sequences = 16;
constexpr std::uint32_t least_context = 256;
// A plain decoder, or a hybrid, gives up sequences before it gives up more of its context than
// this.
constexpr std::uint32_t least_plain_context = 1024;

std::uint64_t in_whole_blocks(std::uint64_t tokens) {
  return blocks_for(tokens) * kernels::CacheForm::block_tokens;
}

// False if it is at `least` already.
template <class Number>
bool shrink(Number& number, std::uint64_t least, std::uint64_t unit) {
  if (number <= least) return false;
  number = static_cast<Number>(std::max<std::uint64_t>(least, number * 3 / 4 / unit * unit));
  return true;
}

bool shrink_packed(Capacity& capacity, const StateChoices& choices, bool has_state) {
  constexpr std::uint64_t unit = kernels::CacheForm::block_tokens;
  if (!choices.cache_tokens && !choices.max_sequences &&
      shrink(capacity.cache_tokens, in_whole_blocks(capacity.max_context), unit))
    return true;
  const bool keeps_context = choices.cache_tokens || choices.max_context;
  if (has_state && !choices.max_sequences &&
      (keeps_context || capacity.max_context <= least_plain_context) &&
      shrink(capacity.max_sequences, 1, 1))
    return true;
  if (keeps_context || !shrink(capacity.max_context, least_context, unit)) return false;
  capacity.cache_tokens = choices.max_sequences.value_or(1) * in_whole_blocks(capacity.max_context);
  return true;
}

bool shrink_plain(Capacity& capacity, const StateChoices& choices) {
  const bool has_shrunk =
      (!choices.max_context && shrink(capacity.max_context, least_plain_context, 16)) ||
      (!choices.max_sequences && shrink(capacity.max_sequences, 1, 1)) ||
      (!choices.max_context && shrink(capacity.max_context, least_context, 16));
  capacity.cache_tokens = std::uint64_t{capacity.max_sequences} * capacity.max_context;
  return has_shrunk;
}

}  // namespace

CacheSizes cache_sizes(const CacheNeeds& needs, std::size_t max_tokens, const Capacity& capacity) {
  constexpr std::size_t ahead = 32;  // Guesses, which may be dropped.
  const std::size_t sequences = capacity.max_sequences;
  CacheSizes sizes{.blocks = blocks_for(capacity.cache_tokens)};
  // Each sequence holds its window and the run that it is at; as much again is for prefixes.
  const std::size_t window_blocks =
      2 * sequences * (blocks_for(needs.window) + blocks_for(std::max(max_tokens, ahead)) + 2);
  if (needs.window > 0 && window_blocks < sizes.blocks) sizes.window_blocks = window_blocks;
  // Its state, that at its last block's end, and one more for prefixes.
  if (needs.has_state) sizes.state_slots = 3 * sequences + 2;
  if (needs.encoder) {
    const std::size_t each = blocks_for(needs.encoder->max_length(capacity.max_context));
    sizes.source_blocks =
        std::min(sequences * each, sizes.blocks * each / blocks_for(capacity.max_context));
  }
  return sizes;
}

CacheSizes cache_sizes(const Workload& workload) {
  const Decoding& decoding = workload.decoding;
  return decoding.is_packed ? cache_sizes(decoding.needs, decoding.max_tokens, workload.capacity)
                            : CacheSizes();
}

std::vector<Capacity> decoder_capacities(const Decoding& decoding, const StateChoices& choices) {
  Capacity capacity{choices.max_sequences.value_or(usual_sequences),
                    wanted_context(decoding.decoder, choices)};
  if (const std::optional<std::uint64_t> tokens = choices.cache_tokens) {
    if (choices.max_context > tokens) {
      fail(ErrorKind::invalid, "--cache-tokens {} cannot hold one sequence of --max-context {}",
           *tokens, capacity.max_context);
    }
    capacity.max_context =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(capacity.max_context, *tokens));
    // A plain sequence has a cache of its own.
    if (!decoding.is_packed) {
      capacity.max_sequences = static_cast<std::uint32_t>(
          std::min<std::uint64_t>(capacity.max_sequences, *tokens / capacity.max_context));
    }
  }
  capacity.cache_tokens = decoding.is_packed
                              ? in_whole_blocks(choices.cache_tokens.value_or(
                                    capacity.max_sequences * in_whole_blocks(capacity.max_context)))
                              : std::uint64_t{capacity.max_sequences} * capacity.max_context;
  std::vector<Capacity> capacities{capacity};
  while (decoding.is_packed ? shrink_packed(capacity, choices, decoding.needs.has_state)
                            : shrink_plain(capacity, choices))
    capacities.push_back(capacity);
  return capacities;
}

}  // namespace stagepipe

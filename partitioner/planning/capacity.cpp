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
// A plain decoder gives up sequences before it gives up more of its context than this.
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

bool shrink_packed(Capacity& capacity, const StateChoices& choices) {
  constexpr std::uint64_t unit = kernels::CacheForm::block_tokens;
  if (choices.cache_tokens) return false;
  if (!choices.max_sequences &&
      shrink(capacity.cache_tokens, in_whole_blocks(capacity.max_context), unit))
    return true;
  if (choices.max_context || !shrink(capacity.max_context, least_context, unit)) return false;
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
  while (decoding.is_packed ? shrink_packed(capacity, choices) : shrink_plain(capacity, choices))
    capacities.push_back(capacity);
  return capacities;
}

}  // namespace stagepipe

#include "kernels/attention.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/instruction_set.h"

namespace stagepipe::kernels {
namespace {

std::vector<QueryTile> cut_into_tiles(const Attention& attention) {
  const std::size_t group = attention.heads / attention.form.heads;
  std::vector<QueryTile> tiles;
  for (std::size_t begin = 0, end = 0; begin < attention.token_count; begin = end) {
    while (end < attention.token_count &&
           attention.tokens[end].blocks == attention.tokens[begin].blocks)
      ++end;
    const std::size_t queries = (end - begin) * group;
    const std::size_t count = (queries + QueryTile::max_queries - 1) / QueryTile::max_queries;
    for (std::size_t head = 0; head < attention.form.heads; ++head) {
      for (std::size_t tile = 0; tile < count; ++tile) {
        const std::size_t first = tile * queries / count;
        tiles.push_back(
            {head, begin * group + first, (tile + 1) * queries / count - first, tile == 0});
      }
    }
  }
  return tiles;
}

}  // namespace

std::size_t attention_scratch_floats(std::size_t length, std::size_t size) {
  constexpr std::size_t overhang = 128;  // Scores come in whole vectors, at both ends.
  return QueryTile::max_queries * (length + overhang + size);
}

bool store_keys(const Attention& attention, const InstructionSet& set, const Threads& threads) {
  // Tokens of one block share cache lines, so threads share out the heads.
  std::atomic<bool> is_finite = true;
  const std::size_t parts = attention.token_count < 8 ? 1 : attention.form.heads;
  threads.for_each(parts, [&](std::size_t part) {
    for (std::size_t head = part; head < attention.form.heads; head += parts) {
      if (!set.store_head(attention, head)) is_finite = false;
    }
  });
  return is_finite;
}

void attend(const Attention& attention, const InstructionSet& set, const Threads& threads) {
  std::size_t length = 0;
  for (std::size_t token = 0; token < attention.token_count; ++token)
    length = std::max(length, attention.tokens[token].position + 1);
  const std::vector<QueryTile> tiles = cut_into_tiles(attention);
  const std::size_t tasks = std::min(tiles.size(), 16 * threads.count);
  threads.for_each(tasks, [&](std::size_t task) {
    thread_local std::vector<float> scratch;
    scratch.resize(std::max(scratch.size(), attention_scratch_floats(length, attention.form.size)));
    for (std::size_t tile = task * tiles.size() / tasks; tile < (task + 1) * tiles.size() / tasks;
         ++tile)
      set.attend_tile(attention, tiles[tile], scratch.data());
  });
}

}  // namespace stagepipe::kernels

#include "coordinator/generation/block_allocator.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace stagepipe {

BlockAllocator::BlockAllocator(const CacheSizes& sizes, std::size_t window)
    : capacity_(sizes.blocks),
      sides_{{{Companions(sizes.window_blocks), blocks_for(window)},
              {Companions(sizes.state_slots), 1}}} {}

std::optional<BlockAllocator::Key> BlockAllocator::next_key(
    const Table& table, std::span<const std::int64_t> tokens) const {
  if (!table.salt || tokens.size() < (table.shared + 1) * block_tokens) return std::nullopt;
  Key key;
  std::ranges::copy(tokens.subspan(table.shared * block_tokens, block_tokens), key.tokens.begin());
  if (table.shared == 0)
    key.salt = *table.salt;
  else
    key.parent = blocks_[table.blocks[table.shared - 1]].serial;
  return key;
}

void BlockAllocator::take_cached(Table& table, BlockId id) {
  if (blocks_[id].users++ == 0) idle_.erase(blocks_[id].idle_place);
  const std::size_t start = table.shared * block_tokens;
  if (table.drafted >= start)
    table.drafted = blocks_[id].is_drafted ? std::max(table.drafted, start + block_tokens) : start;
  const std::size_t place = table.shared++;
  if (place == table.blocks.size()) return table.blocks.push_back(id);
  const BlockId own = std::exchange(table.blocks[place], id);
  for (auto [side, pinned] : std::views::zip(sides_, table.pinned)) {
    Companions& companions = side.companions;
    if (companions.of(own) != Companions::none && companions.of(id) == Companions::none) {
      companions.move(own, id);
    } else if (pinned.contains(place)) {
      companions.pin(id);
      companions.unpin(own, false);
    }
  }
  let_go(own);
}

// The table's shared blocks, and those that continue them.
std::vector<BlockAllocator::BlockId> BlockAllocator::longest_match(
    const Table& table, std::span<const std::int64_t> tokens) const {
  Table match{table.salt, table.blocks, table.shared};
  match.blocks.resize(match.shared);
  for (; const std::optional<Key> key = next_key(match, tokens); ++match.shared) {
    const auto found = index_.find(*key);
    if (found == index_.end()) break;
    match.blocks.push_back(found->second);
  }
  return match.blocks;
}

bool BlockAllocator::can_go_on_after(std::span<const BlockId> blocks) const {
  return std::ranges::all_of(sides_, [&](const Side& side) {
    return !side.companions.are_used() ||
           std::ranges::none_of(blocks.last(std::min(side.reach, blocks.size())), [&](BlockId id) {
             return side.companions.of(id) == Companions::none;
           });
  });
}

void BlockAllocator::pin(Table& table, std::size_t side, std::size_t place) {
  if (table.pinned.at(side).insert(place).second)
    sides_.at(side).companions.pin(table.blocks[place]);
}

// But for those that a run from `end` on needs.
void BlockAllocator::unpin_before(Table& table, std::size_t side, std::size_t end) {
  std::set<std::size_t>& pinned = table.pinned.at(side);
  const std::size_t reach = sides_.at(side).reach;
  while (!pinned.empty() && *pinned.begin() + reach < end) {
    const std::size_t place = pinned.extract(pinned.begin()).value();
    const auto branch = table.branches.upper_bound(place);
    sides_.at(side).companions.unpin(table.blocks[place],
                                     branch != table.branches.end() && *branch <= place + reach);
  }
}

void BlockAllocator::reuse(Table& table, std::span<const std::int64_t> tokens) {
  // A chat template opens the answer with a few tokens that it may leave out of the next turn.
  constexpr std::size_t opening = 8;
  const std::vector<BlockId> match = longest_match(table, tokens);
  std::size_t count = match.size();
  while (count > table.shared && !can_go_on_after(std::span(match).first(count))) --count;
  if (table.salt) {
    table.branches.insert({count, match.size(), tokens.size() / block_tokens,
                           (tokens.size() - std::min(tokens.size(), opening)) / block_tokens});
  }
  if (count == table.shared) return;
  while (table.shared < count) take_cached(table, match[table.shared]);
  for (std::size_t side = 0; side < sides_.size(); ++side) {
    if (!sides_.at(side).companions.are_used()) continue;
    unpin_before(table, side, count);
    for (std::size_t place = count - std::min(count, sides_.at(side).reach); place < count; ++place)
      pin(table, side, place);
  }
}

std::size_t BlockAllocator::cached_blocks(const std::optional<std::string>& salt,
                                          std::span<const std::int64_t> tokens) const {
  return longest_match({salt}, tokens).size();
}

std::size_t BlockAllocator::run_length(const Table& table, std::size_t first,
                                       std::size_t count) const {
  const auto branch = table.branches.upper_bound(first / block_tokens);
  if (!sides_[state_side].companions.are_used() || branch == table.branches.end()) return count;
  return std::min(count, *branch * block_tokens - first);
}

void BlockAllocator::begin_run(Table& table, std::size_t first, std::size_t count,
                               std::size_t settled, OtherPlaces& places) {
  const std::size_t first_place = first / block_tokens;
  const std::size_t last_place = (first + count - 1) / block_tokens;
  if (const Companions& windows = sides_[window_side].companions; windows.are_used()) {
    unpin_before(table, window_side, std::min(first, settled) / block_tokens);
    for (std::size_t place = first_place; place <= last_place; ++place)
      pin(table, window_side, place);
    places.window_blocks.resize(table.blocks.size());
    for (const std::size_t place : table.pinned[window_side])
      places.window_blocks[place] = windows.of(table.blocks[place]);
  }
  if (Companions& states = sides_[state_side].companions; states.are_used()) {
    unpin_before(table, state_side, first_place);
    if (first > 0) places.state_before = states.of(table.blocks[(first - 1) / block_tokens]);
    // The state at a block's end stays there. Any other moves along.
    if (first % block_tokens != 0) {
      states.move(table.blocks[first_place], table.blocks[last_place]);
      table.pinned[state_side].erase(first_place);
      table.pinned[state_side].insert(last_place);
    }
    pin(table, state_side, last_place);
    places.state_after = states.of(table.blocks[last_place]);
  }
}

void BlockAllocator::share(Table& table, std::span<const std::int64_t> tokens) {
  while (std::optional<Key> key = next_key(table, tokens)) {
    const auto [entry, is_new] = index_.try_emplace(*std::move(key), table.blocks[table.shared]);
    if (is_new) {
      Block& block = blocks_[table.blocks[table.shared++]];
      block.serial = ++serial_count_;
      block.entry = entry;
    } else {
      take_cached(table, entry->second);
    }
  }
}

BlockAllocator::BlockId BlockAllocator::take_unused() {
  if (free_.empty() && blocks_.size() < capacity_) {
    free_.push_back(static_cast<BlockId>(blocks_.size()));
    blocks_.emplace_back();
  } else if (free_.empty()) {
    free_.push_back(idle_.front());
    idle_.pop_front();
    index_.erase(blocks_[free_.back()].entry);
    for (Side& side : sides_) side.companions.forget(free_.back());
  }
  const BlockId id = free_.back();
  free_.pop_back();
  blocks_[id] = {.users = 1};
  return id;
}

bool BlockAllocator::grow(Table& table, std::size_t tokens, std::size_t spare) {
  const std::size_t wanted =
      std::max((tokens + block_tokens - 1) / block_tokens, table.blocks.size());
  if (used() + wanted - table.blocks.size() + spare > capacity_) return false;
  while (table.blocks.size() < wanted) table.blocks.push_back(take_unused());
  return true;
}

void BlockAllocator::let_go(BlockId id) {
  Block& block = blocks_[id];
  if (--block.users > 0) return;
  if (block.serial != 0) {
    block.idle_place = idle_.insert(idle_.end(), id);
    return;
  }
  free_.push_back(id);
  for (Side& side : sides_) side.companions.forget(id);
}

// From the end, so that a prefix outlasts what follows it.
void BlockAllocator::release(Table& table) {
  for (std::size_t i = 0; i < std::min(table.shared, table.drafted / block_tokens); ++i)
    blocks_[table.blocks[i]].is_drafted = true;
  for (auto [side, pinned] : std::views::zip(sides_, table.pinned)) {
    for (const std::size_t place : pinned) side.companions.unpin(table.blocks[place], true);
  }
  for (const BlockId id : table.blocks | std::views::reverse) let_go(id);
  table = {std::move(table.salt)};
}

}  // namespace stagepipe

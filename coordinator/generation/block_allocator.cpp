#include "coordinator/generation/block_allocator.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace stagepipe {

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
  if (table.shared == table.blocks.size())
    table.blocks.push_back(id);
  else
    let_go(std::exchange(table.blocks[table.shared], id));
  ++table.shared;
}

void BlockAllocator::reuse(Table& table, std::span<const std::int64_t> tokens) {
  while (const std::optional<Key> key = next_key(table, tokens)) {
    const auto found = index_.find(*key);
    if (found == index_.end()) return;
    take_cached(table, found->second);
  }
}

std::size_t BlockAllocator::cached_blocks(const std::optional<std::string>& salt,
                                          std::span<const std::int64_t> tokens) const {
  Table table{salt};
  for (; const std::optional<Key> key = next_key(table, tokens); ++table.shared) {
    const auto found = index_.find(*key);
    if (found == index_.end()) break;
    table.blocks.push_back(found->second);
  }
  return table.shared;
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
  if (block.serial == 0)
    free_.push_back(id);
  else
    block.idle_place = idle_.insert(idle_.end(), id);
}

// From the end, so that a prefix outlasts what follows it.
void BlockAllocator::release(Table& table) {
  for (std::size_t i = 0; i < std::min(table.shared, table.drafted / block_tokens); ++i)
    blocks_[table.blocks[i]].is_drafted = true;
  for (const BlockId id : table.blocks | std::views::reverse) let_go(id);
  table.blocks.clear();
  table.shared = table.drafted = 0;
}

}  // namespace stagepipe

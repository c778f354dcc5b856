#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/attention.h"

namespace stagepipe {

// Says which blocks of one replica's cache hold whose tokens. A whole block that has been written
// can be shared by every sequence that starts with the same tokens, and stays when the last of them
// ends, until its room is needed. Owns no memory, thread or clock.
//
// Frames keep their order on a ring, so a block may be given out again while frames that use it are
// still on their way.
class BlockAllocator {
 public:
  static constexpr std::size_t block_tokens = kernels::CacheForm::block_tokens;
  using BlockId = std::int32_t;

  // One sequence's blocks.
  struct Table {
    std::optional<std::string> salt;  // See Prompt::cache_salt.
    std::vector<BlockId> blocks;
    std::size_t shared = 0;  // The first so many are in the index.
    // The draft model's cache has the same blocks, and holds the first so many tokens.
    std::size_t drafted = 0;
  };

  explicit BlockAllocator(std::size_t capacity) : capacity_(capacity) {}
  BlockAllocator(BlockAllocator&&) = default;
  BlockAllocator& operator=(BlockAllocator&&) = default;
  ~BlockAllocator() = default;

  // Takes the cached blocks that continue the table's shared ones within `tokens`, in place of any
  // of its own.
  void reuse(Table& table, std::span<const std::int64_t> tokens);
  // How many blocks `reuse` would give a new table.
  [[nodiscard]] std::size_t cached_blocks(const std::optional<std::string>& salt,
                                          std::span<const std::int64_t> tokens) const;
  // Offers the whole blocks of `tokens` to others. The ranks must have written all of those.
  void share(Table& table, std::span<const std::int64_t> tokens);
  // Gives it room for `tokens` in all. False, and no change, unless `spare` blocks would be left.
  [[nodiscard]] bool grow(Table& table, std::size_t tokens, std::size_t spare = 0);
  void release(Table& table);

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] std::size_t used() const { return blocks_.size() - free_.size() - idle_.size(); }

 private:
  // The tokens themselves, and no hash of them.
  struct Key {
    std::uint64_t parent = 0;  // Its `serial`; 0 for a sequence's first block.
    std::array<std::int64_t, block_tokens> tokens{};
    std::string salt;  // Of a first block.

    auto operator<=>(const Key&) const = default;
  };
  using Index = std::map<Key, BlockId>;
  struct Block {
    std::size_t users = 0;
    std::uint64_t serial = 0;  // Never used again. 0 unless it is in the index.
    bool is_drafted = false;
    Index::iterator entry;
    std::list<BlockId>::iterator idle_place;
  };

  [[nodiscard]] std::optional<Key> next_key(const Table& table,
                                            std::span<const std::int64_t> tokens) const;
  void take_cached(Table& table, BlockId id);
  [[nodiscard]] BlockId take_unused();
  void let_go(BlockId id);

  std::size_t capacity_;
  std::vector<Block> blocks_;  // Those that have ever been used. Ranks touch no others.
  std::vector<BlockId> free_;
  std::list<BlockId> idle_;  // In the index, with no user. The longest idle first.
  Index index_;
  std::uint64_t serial_count_ = 0;
};

}  // namespace stagepipe

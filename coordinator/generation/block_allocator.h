#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "backend/kernel_nodes.h"
#include "coordinator/generation/companions.h"
#include "graph/kinds/packed.h"

namespace stagepipe {

// Says which blocks of one replica's cache hold whose tokens. A whole block that has been written
// can be shared by every sequence that starts with the same tokens, and stays when the last of them
// ends, until its room is needed. Owns no memory, thread or clock.
//
// Frames keep their order on a ring, so a block may be given out again while frames that use it are
// still on their way.
//
// With windows or recurrent state, a sequence pins the companions of its last blocks only, and can
// go on from a prefix only where those are still there.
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
    std::array<std::set<std::size_t>, 2> pinned;  // For each kind of companion: places in `blocks`.
    std::set<std::size_t> branches;  // After so many blocks, a later prompt is likely to differ.
  };

  explicit BlockAllocator(const CacheSizes& sizes, std::size_t window = 0);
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
  // How many of `count` tokens from `first` on one run should take: a state exists only at its end.
  [[nodiscard]] std::size_t run_length(const Table& table, std::size_t first,
                                       std::size_t count) const;
  // Fills in the companions of a run, which is sent next. No later run starts before `settled`.
  void begin_run(Table& table, std::size_t first, std::size_t count, std::size_t settled,
                 OtherPlaces& places);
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

  struct Side {
    Companions companions;
    std::size_t reach = 1;  // A run that starts a block needs those of so many before it.
  };
  static constexpr std::size_t window_side = 0;
  static constexpr std::size_t state_side = 1;

  [[nodiscard]] std::vector<BlockId> longest_match(const Table& table,
                                                   std::span<const std::int64_t> tokens) const;
  [[nodiscard]] bool can_go_on_after(std::span<const BlockId> blocks) const;
  void pin(Table& table, std::size_t side, std::size_t place);
  void unpin_before(Table& table, std::size_t side, std::size_t end);
  [[nodiscard]] std::optional<Key> next_key(const Table& table,
                                            std::span<const std::int64_t> tokens) const;
  void take_cached(Table& table, BlockId id);
  [[nodiscard]] BlockId take_unused();
  void let_go(BlockId id);

  std::size_t capacity_;
  std::array<Side, 2> sides_;
  std::vector<Block> blocks_;  // Those that have ever been used. Ranks touch no others.
  std::vector<BlockId> free_;
  std::list<BlockId> idle_;  // In the index, with no user. The longest idle first.
  Index index_;
  std::uint64_t serial_count_ = 0;
};

}  // namespace stagepipe

#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>
#include <vector>

namespace stagepipe {

// A smaller cache beside the blocks. A block may have a **companion** there: its keys and values in
// the layers with a window, or the recurrent state after its last token. One that no sequence has
// pinned stays until its room is needed.
class Companions {
 public:
  using Id = std::int32_t;
  static constexpr Id none = -1;

  // The caller never pins more than `capacity` at once.
  explicit Companions(std::size_t capacity) : capacity_(capacity) {}

  [[nodiscard]] bool are_used() const { return capacity_ > 0; }
  [[nodiscard]] Id of(Id block) const;

  // Gives it one if it has none.
  void pin(Id block);
  // One that is not worth keeping is the first to go.
  void unpin(Id block, bool is_worth_keeping);
  // With its pins, to a block that has none.
  void move(Id block, Id other);
  // If it has one, which must not be pinned.
  void forget(Id block);

 private:
  struct Entry {
    Id block = none;
    std::size_t pins = 0;
    std::list<Id>::iterator idle_place;
  };

  std::size_t capacity_;
  std::vector<Entry> entries_;  // Those that have ever been used. Ranks touch no others.
  std::vector<Id> free_;
  std::list<Id> idle_;
  std::unordered_map<Id, Id> by_block_;
};

}  // namespace stagepipe

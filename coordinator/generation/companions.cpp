#include "coordinator/generation/companions.h"

#include "base/error.h"

namespace stagepipe {

Companions::Id Companions::of(Id block) const {
  const auto found = by_block_.find(block);
  return found == by_block_.end() ? none : found->second;
}

void Companions::pin(Id block) {
  if (const Id own = of(block); own != none) {
    if (entries_[own].pins++ == 0) idle_.erase(entries_[own].idle_place);
    return;
  }
  if (free_.empty() && entries_.size() < capacity_) {
    free_.push_back(static_cast<Id>(entries_.size()));
    entries_.emplace_back();
  } else if (free_.empty()) {
    check_invariant(!idle_.empty());
    forget(entries_[idle_.front()].block);
  }
  entries_[by_block_[block] = free_.back()] = {block, 1};
  free_.pop_back();
}

void Companions::unpin(Id block, bool is_worth_keeping) {
  const Id own = by_block_.at(block);
  if (--entries_[own].pins == 0)
    entries_[own].idle_place = idle_.insert(is_worth_keeping ? idle_.end() : idle_.begin(), own);
}

void Companions::move(Id block, Id other) {
  const Id own = by_block_.extract(block).mapped();
  entries_[own].block = other;
  by_block_[other] = own;
}

void Companions::forget(Id block) {
  const Id own = of(block);
  if (own == none) return;
  check_invariant(entries_[own].pins == 0);
  idle_.erase(entries_[own].idle_place);
  by_block_.erase(block);
  free_.push_back(own);
}

}  // namespace stagepipe

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// The tokens of short words that were seen lately. Each thread that encodes has one table of 2 MiB,
// which all caches share, so there is no lock.
class WordCache {
 public:
  // Appends the tokens of `word`: as remembered, or else by `compute()`.
  template <class Compute>
  void append(std::string_view word, std::vector<Id>& ids, const Compute& compute) const {
    if (word.size() > sizeof(Slot::word)) return compute();
    Slot& slot = slot_of(word);
    if (slot.owner == number_ && word == std::string_view(slot.word.data(), slot.length)) {
      for (const Id id : std::span(slot.ids).first(slot.count)) ids.push_back(id);
      return;
    }
    const std::size_t before = ids.size();
    compute();
    const std::span added = std::span(ids).subspan(before);
    if (added.size() > slot.ids.size()) return;
    slot = {number_, static_cast<std::uint8_t>(word.size()), static_cast<std::uint8_t>(added.size())};
    std::ranges::copy(word, slot.word.begin());
    std::ranges::copy(added, slot.ids.begin());
  }

 private:
  struct alignas(64) Slot {
    std::uint64_t owner;
    std::uint8_t length;
    std::uint8_t count;
    std::array<char, 22> word;
    std::array<Id, 8> ids;
  };

  static Slot& slot_of(std::string_view word) {
    constexpr std::size_t slots = 2_MiB / sizeof(Slot);
    thread_local std::vector<Slot> table(slots);
    return table[std::hash<std::string_view>()(word) % slots];
  }

  static std::uint64_t next_number() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
  }

  std::uint64_t number_ = next_number();
};

}  // namespace stagepipe::tokenizing

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// The tokens of short words that were seen lately. Each thread that encodes has one table of 2 MiB,
// which all caches share, so there is no lock.
class WordCache {
 public:
  // Appends the tokens of `word`, which is not empty: as remembered, or else by `compute()`.
  template <class Compute>
  void append(std::string_view word, std::vector<Id>& ids, const Compute& compute) const {
    if (word.size() > 24) return compute();
    const Key key = key_of(word);
    Slot& slot = slot_of(key);
    if (slot.key == key) {
      for (const Id id : std::span(slot.ids).first(slot.count)) ids.push_back(id);
      return;
    }
    const std::size_t before = ids.size();
    compute();
    const std::span added = std::span(ids).subspan(before);
    if (added.size() > slot.ids.size()) return;
    slot = {key, static_cast<std::uint32_t>(added.size())};
    std::ranges::copy(added, slot.ids.begin());
  }

 private:
  // A word as numbers, which may overlap: hashing and comparing them needs no loop.
  struct Key {
    std::uint64_t owner_and_length;
    std::uint64_t start;
    std::uint64_t middle;
    std::uint64_t end;

    bool operator==(const Key&) const = default;
  };

  struct alignas(64) Slot {
    Key key;
    std::uint32_t count;
    std::array<Id, 7> ids;
  };

  template <class Unit>
  [[nodiscard]] Key key_in(std::string_view word) const {
    const auto load = [&](std::size_t at) {
      Unit unit = 0;
      std::memcpy(&unit, &word[at], sizeof unit);
      return unit;
    };
    const std::size_t last = word.size() - sizeof(Unit);
    return {number_ << 8U | word.size(), load(0), load(last / 2), load(last)};
  }

  [[nodiscard]] Key key_of(std::string_view word) const {
    if (word.size() < 4) return key_in<std::uint8_t>(word);
    return word.size() < 8 ? key_in<std::uint32_t>(word) : key_in<std::uint64_t>(word);
  }

  static Slot& slot_of(const Key& key) {
    constexpr unsigned bits = 15;
    thread_local std::vector<Slot> table(1U << bits);
    std::uint64_t hash = 0;
    for (const std::uint64_t part : {key.owner_and_length, key.start, key.middle, key.end})
      hash = (std::rotl(hash, 32) ^ part) * 0x9E3779B97F4A7C15U;
    return table[hash >> (64 - bits)];
  }

  static std::uint64_t next_number() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
  }

  std::uint64_t number_ = next_number();
};

}  // namespace stagepipe::tokenizing

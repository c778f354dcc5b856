#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// The tokens of words that were seen lately. Each thread that encodes has two tables of 1 MiB,
// which all caches share, so there is no lock: a quick one for nearly all words, and one for longer
// ones.
class WordCache {
 public:
  // Appends the tokens of the words that end at `ends`: as remembered, or else by
  // `compute(begin, end)`, which returns whether they may be remembered.
  template <class Compute>
  void append(std::string_view text, std::span<const std::uint32_t> ends, std::vector<Id>& ids,
              const Compute& compute) const {
    thread_local std::vector<ShortSlot> own_table(1U << short_bits);
    ShortSlot* const table = own_table.data();
    const std::uint32_t owner = number_;
    // NOLINTBEGIN(*-member-init): filling these would take as long as several words.
    std::array<Key, batch_words> keys;
    std::array<ShortSlot*, batch_words> slots;
    // A slot is copied here whole, so that nothing branches on its count.
    std::array<Id, batch_words * max_short_ids> found;
    // NOLINTEND(*-member-init)
    Id* next = found.data();
    const auto flush = [&] {
      ids.insert(ids.end(), found.data(), std::exchange(next, found.data()));
    };
    for (std::size_t first = 0; const auto batch : ends | std::views::chunk(batch_words)) {
      // All of a batch's slots are asked for first, so that their fetches overlap.
      for (std::size_t at = 0, begin = first; at < batch.size(); begin = batch[at++]) {
        const Key key = keys[at] = key_of(text, begin, batch[at] - begin);
        slots[at] = &table[(key[0] + key[1] * odd) * odd >> (64 - short_bits)];
        __builtin_prefetch(slots[at]);
      }
      for (std::size_t at = 0; at < batch.size(); ++at) {
        ShortSlot& slot = *slots[at];
        if (slot.key[0] == keys[at][0] && slot.key[1] == keys[at][1] && slot.owner == owner)
            [[likely]] {
          std::memcpy(next, slot.ids.data(), sizeof slot.ids);
          next += slot.count;
          continue;
        }
        flush();
        const std::size_t begin = at > 0 ? batch[at - 1] : first;
        const std::size_t end = batch[at];
        append_missing(text.substr(begin, end - begin), keys[at], slot, ids,
                       [&compute, begin, end] { return compute(begin, end); });
      }
      flush();
      first = batch.back();
    }
  }

 private:
  using Key = std::array<std::uint64_t, 2>;  // A short word, then a byte of 0xFF, then zeros.

  static constexpr unsigned short_bits = 15;
  static constexpr std::size_t max_short_bytes = sizeof(Key) - 1;
  static constexpr std::size_t max_short_ids = 3;
  static constexpr std::size_t batch_words = 128;
  static constexpr std::uint64_t odd = 0x9E3779B97F4A7C15U;

  struct alignas(32) ShortSlot {
    Key key;
    std::uint32_t count : 2;
    std::uint32_t owner : 30;
    std::array<Id, max_short_ids> ids;
  };
  struct LongSlot {
    std::uint32_t owner;
    std::uint16_t length;
    std::uint16_t count;
    std::array<char, 56> word;
    std::array<Id, 48> ids;
  };

  static LongSlot& long_slot_of(std::string_view word) {
    thread_local std::vector<LongSlot> table(4096);
    return table[std::hash<std::string_view>()(word) % table.size()];
  }

  template <class Compute>
  [[gnu::noinline]] void append_missing(std::string_view word, Key key, ShortSlot& slot,
                                        std::vector<Id>& ids, const Compute& compute) const {
    const bool is_short = word.size() <= max_short_bytes;
    if (!is_short || slot.key == key) {
      const LongSlot& other = long_slot_of(word);
      if (other.owner == number_ && std::string_view(other.word.data(), other.length) == word)
        return ids.append_range(std::span(other.ids).first(other.count));
    }
    const std::size_t before = ids.size();
    if (!compute()) return;
    const std::span made = std::span(ids).subspan(before);
    if (is_short && made.size() <= max_short_ids) {
      slot = {key, static_cast<std::uint32_t>(made.size()) & 3U, number_ & max_number};
      std::ranges::copy(made, slot.ids.begin());
    } else if (LongSlot& other = long_slot_of(word);
               word.size() <= other.word.size() && made.size() <= other.ids.size()) {
      if (is_short) slot = {key};  // With no owner, it points to the other table.
      other = {number_, static_cast<std::uint16_t>(word.size()),
               static_cast<std::uint16_t>(made.size())};
      std::ranges::copy(word, other.word.begin());
      std::ranges::copy(made, other.ids.begin());
    }
  }

  // UTF-8 has no byte of 0xFF, so no slot has the key of a longer word.
  static Key key_of(std::string_view text, std::size_t begin, std::size_t length) {
    // By length: what stays of the text, and then what is set.
    static constexpr auto patterns = [] {
      std::array<std::array<unsigned char, 2 * sizeof(Key)>, sizeof(Key) + 1> all{};
      for (std::size_t size = 0; size < all.size(); ++size) {
        std::fill_n(all[size].begin(), size, 0xFF);
        if (size < sizeof(Key)) all[size][sizeof(Key) + size] = 0xFF;
      }
      return all;
    }();
    std::array<char, sizeof(Key)> padded;  // NOLINT(*-member-init): what is not set is masked.
    const char* start = &text[begin];
    if (begin + sizeof(Key) > text.size()) [[unlikely]] {
      padded = {};
      std::ranges::copy(text.substr(begin), padded.data());
      start = padded.data();
    }
    const auto& pattern = patterns[std::min(length, sizeof(Key))];
    const auto eight = [](const void* bytes) {
      std::uint64_t all = 0;
      std::memcpy(&all, bytes, sizeof all);
      return all;
    };
    const auto half = [&](std::size_t at) {
      return (eight(start + at) & eight(&pattern[at])) | eight(&pattern[sizeof(Key) + at]);
    };
    return {half(0), half(8)};
  }

  static constexpr std::uint32_t max_number = (1U << 30U) - 1;

  static std::uint32_t next_number() {
    static std::atomic<std::uint32_t> last = 0;
    return last++ % max_number + 1;
  }

  std::uint32_t number_ = next_number();
};

}  // namespace stagepipe::tokenizing

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// The tokens of short words that were seen lately. Each thread that encodes has one table of 2 MiB,
// which all caches share, so there is no lock.
class WordCache {
 public:
  // Appends the tokens of the words that end at `ends`: as remembered, or else by
  // `compute(begin, end)`, which returns whether they may be remembered.
  template <class Compute>
  void append(std::string_view text, std::span<const std::uint32_t> ends, std::vector<Id>& ids,
              const Compute& compute) const {
    thread_local std::vector<Slot> own_table(1U << bits);
    Slot* const table = own_table.data();
    // A slot is copied here whole, so that nothing branches on its count.
    std::array<Id, batch_words * max_word_ids> found;  // NOLINT(*-member-init)
    std::size_t count = 0;
    const auto flush = [&] {
      ids.insert(ids.end(), found.data(), found.data() + std::exchange(count, 0));
    };
    // Slots are asked for some words ahead, so that their fetches overlap.
    std::array<Key, batch_words> keys;     // NOLINT(*-member-init)
    std::array<Slot*, batch_words> slots;  // NOLINT(*-member-init)
    for (std::size_t begin = 0; const auto batch : ends | std::views::chunk(batch_words)) {
      for (std::size_t at = 0, start = begin; at < batch.size(); start = batch[at++]) {
        keys[at] = key_of({&text[start], text.size() - start}, batch[at] - start);
        slots[at] = table + place_of(keys[at]);
        __builtin_prefetch(slots[at]);
      }
      for (std::size_t at = 0; at < batch.size(); begin = batch[at++]) {
        Slot& slot = *slots[at];
        if (are_equal(slot.key, keys[at])) {
          std::memcpy(&found[count], slot.ids.data(), sizeof slot.ids);
          count += slot.count;
          continue;
        }
        flush();
        const std::size_t before = ids.size();
        if (!compute(begin, batch[at]) || batch[at] - begin > max_word_bytes ||
            ids.size() - before > max_word_ids)
          continue;
        slot = {keys[at], static_cast<std::uint32_t>(ids.size() - before)};
        std::ranges::copy(std::span(ids).subspan(before), slot.ids.begin());
      }
      flush();
    }
  }

 private:
  static constexpr unsigned bits = 15;
  static constexpr std::size_t max_word_bytes = 24;
  static constexpr std::size_t max_word_ids = 7;
  static constexpr std::size_t batch_words = 32;

  using Key = std::array<std::uint64_t, 4>;  // The word with zeros after it; its cache and length.

  struct alignas(64) Slot {
    Key key;
    std::uint32_t count;
    std::array<Id, max_word_ids> ids;
  };

  // Of the word that `rest` starts with. No slot has the key of one that is too long.
  [[nodiscard]] Key key_of(std::string_view rest, std::size_t word_bytes) const {
    const std::size_t length = std::min(word_bytes, max_word_bytes);
    static constexpr auto ones_then_zeros = [] {
      std::array<unsigned char, 2 * max_word_bytes> bytes{};
      std::fill_n(bytes.begin(), max_word_bytes, 0xFF);
      return bytes;
    }();
    std::array<char, max_word_bytes> padded;  // NOLINT(*-member-init): what is not set is masked.
    const char* start = rest.data();
    if (rest.size() < max_word_bytes) {
      padded = {};
      start = std::ranges::copy(rest, padded.data()).out - rest.size();
    }
    const auto part = [&](std::size_t at) {
      std::uint64_t word = 0;
      std::uint64_t mask = 0;
      std::memcpy(&word, start + at, sizeof word);
      std::memcpy(&mask, &ones_then_zeros[max_word_bytes - length + at], sizeof mask);
      return word & mask;
    };
    return {part(0), part(8), part(16), number_ << 8U | std::min(word_bytes, max_word_bytes + 1)};
  }

  static bool are_equal(const Key& one, const Key& other) {
    return ((one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) |
            (one[3] ^ other[3])) == 0;
  }

  static std::size_t place_of(const Key& key) {
    constexpr std::uint64_t odd = 0x9E3779B97F4A7C15U;
    return (key[0] + std::rotl((key[1] + key[3]) * odd, 29) + std::rotl(key[2] * odd, 47)) * odd >>
           (64 - bits);
  }

  static std::uint64_t next_number() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
  }

  std::uint64_t number_ = next_number();
};

}  // namespace stagepipe::tokenizing

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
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
    std::array<Id, 256> found;  // NOLINT(*-member-init): filling it would take as long as a word.
    std::size_t count = 0;
    const auto flush = [&] {
      ids.insert(ids.end(), found.data(), found.data() + std::exchange(count, 0));
    };
    for (std::size_t next = 0; const std::size_t end : ends) {
      const std::size_t begin = std::exchange(next, end);
      const bool is_short = end - begin <= max_word_bytes;
      const Key key = key_of(text.substr(begin), std::min(end - begin, max_word_bytes));
      Slot& slot = table[place_of(key)];
      if (is_short && are_equal(slot.key, key)) {
        std::memcpy(&found[count], slot.ids.data(), sizeof slot.ids);
        count += slot.count;
        if (count + slot.ids.size() > found.size()) flush();
        continue;
      }
      flush();
      const std::size_t before = ids.size();
      if (!compute(begin, end) || !is_short || ids.size() - before > slot.ids.size()) continue;
      slot = {key, static_cast<std::uint32_t>(ids.size() - before)};
      std::ranges::copy(std::span(ids).subspan(before), slot.ids.begin());
    }
    flush();
  }

 private:
  static constexpr unsigned bits = 15;
  static constexpr std::size_t max_word_bytes = 24;

  using Key = std::array<std::uint64_t, 4>;  // The word with zeros after it; its cache and length.

  struct alignas(64) Slot {
    Key key;
    std::uint32_t count;
    std::array<Id, 7> ids;
  };

  // Of the first `length` bytes of `rest`.
  [[nodiscard]] Key key_of(std::string_view rest, std::size_t length) const {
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
    return {part(0), part(8), part(16), number_ << 8U | length};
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

#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece.h"

namespace stagepipe::tokenizing {

// SentencePiece's compiled rules: the size of a double-array trie, the trie, and the replacements
// that its leaves point to, each ended by a NUL.
class Charsmap {
 public:
  explicit Charsmap(std::string_view base64);

  // As Hugging Face applies them: to each short grapheme, or else to each of its characters.
  void operator()(Editor& editor) const;

 private:
  // The replacement for the shortest start of `key` that has one.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view key) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;
  std::bitset<128> ascii_stays_;
};

}  // namespace stagepipe::tokenizing

#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/trie.h"
#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// Those of the file's "added_tokens" that are looked for before normalizing, or those after.
class AddedTokens {
 public:
  // With a normalizer, the latter, whose spellings in `vocabulary` it normalizes too.
  AddedTokens(const Setting& list, Vocabulary& vocabulary, const Normalizer* normalizer);

  // Appends the tokens that it finds, leftmost and then longest, and calls `rest` in order for the
  // text around them. Passes over a control token that has a user's byte.
  void split(const Piece& piece, Budget& budget, std::vector<Id>& ids,
             const std::function<void(const Piece&)>& rest) const;

 private:
  struct Added {
    Id id;
    std::size_t length;
    bool control;
    bool single_word;
    bool strips_left;
    bool strips_right;
  };

  [[nodiscard]] const Added* longest_at(const Piece& piece, std::size_t begin) const;

  std::vector<Added> tokens_;
  Trie trie_;  // Of places in `tokens_`.
};

}  // namespace stagepipe::tokenizing

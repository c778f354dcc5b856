#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/setting.h"
#include "text/tokenizer/vocabulary.h"

namespace stagepipe::tokenizing {

// The file's "model": appends the tokens of a word. Where a user's bytes would give a control
// token, it spells them another way or, if there is none, drops them.
using WordModel = std::function<void(const Piece& word, std::vector<Id>& ids)>;

// Each borrows `vocabulary`.
[[nodiscard]] WordModel read_model(const Setting& model, const Vocabulary& vocabulary);
[[nodiscard]] WordModel read_bpe(const Setting& model, const Vocabulary& vocabulary);
[[nodiscard]] WordModel read_unigram(const Setting& model, const Vocabulary& vocabulary);
[[nodiscard]] WordModel read_word_piece(const Setting& model, const Vocabulary& vocabulary);

// The tokens such as "<0x0A>", which stand in for what the model cannot spell, if it asks for that.
class ByteFallback {
 public:
  ByteFallback(const Setting& model, const Vocabulary& vocabulary);

  // Appends all of the bytes or, if one has no token, none.
  bool append(std::string_view bytes, std::vector<Id>& ids) const;

 private:
  std::array<std::optional<Id>, 256> ids_;
};

}  // namespace stagepipe::tokenizing

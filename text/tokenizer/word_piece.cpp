#include "text/tokenizer/trie.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/word_model.h"

namespace stagepipe::tokenizing {
namespace {

// Takes the longest token again and again. A word that cannot be spelled so is unknown as a whole.
class WordPiece {
 public:
  WordPiece(const Setting& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), unknown_(vocabulary.require(model["unk_token"].text_or("[UNK]"))) {
    if (const Setting limit = model["max_input_chars_per_word"]) max_runes_ = limit.count(SIZE_MAX);
    const std::string prefix = model["continuing_subword_prefix"].text_or("##");
    for (const auto& [spelling, setting] : model["vocab"].members()) {
      const auto id = static_cast<Id>(setting.count());
      starts_.insert(spelling, id);
      if (spelling.starts_with(prefix)) continuations_.insert(spelling.substr(prefix.size()), id);
    }
  }

  void operator()(const Piece& word, std::vector<Id>& ids) const {
    const std::size_t before = ids.size();
    if (spell(word, ids)) return;
    ids.resize(before);
    if (vocabulary_.allows(unknown_, word)) ids.push_back(unknown_);
  }

 private:
  bool spell(Piece word, std::vector<Id>& ids) const {
    std::size_t runes = 0;
    for_each_rune(word.text, [&](Rune) { ++runes; });
    if (runes > max_runes_) return false;
    for (const Trie* trie = &starts_; !word.text.empty(); trie = &continuations_) {
      std::size_t longest = 0;
      Id token = 0;
      trie->for_each_prefix(word.text, [&](std::size_t length, Id id) {
        if (!vocabulary_.allows(id, word.part(0, length))) return;
        longest = length;
        token = id;
      });
      if (longest == 0) return false;
      ids.push_back(token);
      word = word.part(longest, word.text.size());
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  Id unknown_;
  std::size_t max_runes_ = 100;
  Trie starts_;
  Trie continuations_;
};

}  // namespace

WordModel read_word_piece(const Setting& model, const Vocabulary& vocabulary) {
  return WordPiece(model, vocabulary);
}

}  // namespace stagepipe::tokenizing

#include "text/tokenizer/trie.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/word_model.h"

namespace stagepipe::tokenizing {
namespace {

// Takes the longest token again and again. A word that cannot be spelled so is unknown as a whole.
class WordPiece {
 public:
  WordPiece(const Setting& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(vocabulary.require(model["unk_token"].text_or("[UNK]"))) {
    if (const Setting limit = model["max_input_chars_per_word"]) max_runes_ = limit.count(SIZE_MAX);
    const std::string prefix = model["continuing_subword_prefix"].text_or("##");
    for (const auto& [spelling, setting] : model["vocab"].members()) {
      const auto id = static_cast<Id>(setting.count());
      starts_.insert(spelling, id);
      if (spelling.starts_with(prefix)) continuations_.insert(spelling.substr(prefix.size()), id);
    }
  }

  void operator()(std::string_view word, bool plain, std::vector<Id>& ids) const {
    const std::size_t before = ids.size();
    if (spell(word, plain, ids)) return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  bool spell(std::string_view word, bool plain, std::vector<Id>& ids) const {
    std::size_t runes = 0;
    for_each_rune(word, [&](Rune) { ++runes; });
    if (runes > max_runes_) return false;
    for (const Trie* trie = &starts_; !word.empty(); trie = &continuations_) {
      std::size_t longest = 0;
      Id token = 0;
      trie->for_each_prefix(word, [&](std::size_t length, Id id) {
        if (plain && vocabulary_[id].control) return;
        longest = length;
        token = id;
      });
      if (longest == 0) return false;
      ids.push_back(token);
      word.remove_prefix(longest);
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

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "text/tokenizer/trie.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/word_model.h"

namespace stagepipe::tokenizing {
namespace {

// Hugging Face reads a number's digits as an integer, and divides. That can be off in the last bit,
// which decides between ways of equal score, as in a long run of one letter.
double as_hugging_face_reads(double score) {
  std::string digits = fmt::format("{}", score);
  const std::size_t point = digits.find('.');
  if (point == std::string::npos || digits.contains('e')) return score;
  digits.erase(point, 1);
  return static_cast<double>(parse_number<std::int64_t>(digits).value_or(0)) /
         std::pow(10.0, static_cast<double>(digits.size() - point));
}

// Takes the tokens with the highest sum of scores.
class Unigram {
 public:
  Unigram(const Setting& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), bytes_(model, vocabulary) {
    for (const Setting& item : model["vocab"].items()) {
      const auto [spelling, score] = item.pair();
      trie_.insert(spelling.text(), static_cast<Id>(scores_.size()));
      scores_.push_back(as_hugging_face_reads(score.number()));
    }
    if (scores_.empty()) fail(ErrorKind::invalid, "the tokenizer's vocabulary is empty");
    if (model["unk_id"]) unknown_ = static_cast<Id>(model["unk_id"].count(scores_.size() - 1));
    unknown_score_ = std::ranges::min(scores_) - 10;
  }

  void operator()(const Piece& word, std::vector<Id>& ids) const {
    const std::vector<Path> paths = best_paths(word);
    const std::size_t before = ids.size();
    for (std::size_t end = word.text.size(), begin = 0; end > 0; end = begin) {
      begin = paths[end].begin;
      if (paths[end].id != unknown_) {
        ids.push_back(paths[end].id);
        continue;
      }
      while (begin > 0 && paths[begin].id == unknown_) begin = paths[begin].begin;
      const std::size_t fallback = ids.size();
      append_unknown(word.part(begin, end), ids);
      std::reverse(ids.begin() + fallback, ids.end());
    }
    std::reverse(ids.begin() + before, ids.end());
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  // The best way to a byte: its score, and its last token.
  struct Path {
    double score = 0;
    std::uint32_t begin = none;
    Id id = 0;
  };

  [[nodiscard]] std::vector<Path> best_paths(const Piece& word) const {
    std::vector<Path> paths(word.text.size() + 1);
    for_each_rune(word.text, [&](Rune rune) {
      const auto offer = [&](std::size_t end, Id id, double score) {
        score += paths[rune.begin].score;
        if (paths[end].begin == none || score > paths[end].score)
          paths[end] = {score, static_cast<std::uint32_t>(rune.begin), id};
      };
      bool known = false;
      trie_.for_each_prefix(word.text.substr(rune.begin), [&](std::size_t length, Id id) {
        if (!vocabulary_.allows(id, word.part(rune.begin, rune.begin + length))) return;
        offer(rune.begin + length, id, scores_[id]);
        known |= rune.begin + length == rune.end;
      });
      if (!known) offer(rune.end, unknown_, unknown_score_);
    });
    return paths;
  }

  void append_unknown(const Piece& piece, std::vector<Id>& ids) const {
    const std::size_t before = ids.size();
    if (const auto id = vocabulary_.find_in_model(piece.text); id && vocabulary_.allows(*id, piece))
      return ids.push_back(*id);
    if (!bytes_.append(piece.text, ids)) {
      if (unknown_ == none)
        fail(ErrorKind::invalid, "the tokenizer has no 'unk_id' for {}", quote(piece.text));
      ids.push_back(unknown_);
    }
    const auto barred = [&, user = piece.from_user()](Id id) {
      return user && vocabulary_.is_control(id);
    };
    ids.erase(std::remove_if(ids.begin() + before, ids.end(), barred), ids.end());
  }

  const Vocabulary& vocabulary_;
  ByteFallback bytes_;
  Trie trie_;
  std::vector<double> scores_;
  Id unknown_ = none;
  double unknown_score_ = 0;
};

}  // namespace

WordModel read_unigram(const Setting& model, const Vocabulary& vocabulary) {
  return Unigram(model, vocabulary);
}

}  // namespace stagepipe::tokenizing

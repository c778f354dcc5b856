#include <algorithm>
#include <bit>
#include <span>

#include <boost/container/small_vector.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/word_model.h"

namespace stagepipe::tokenizing {
namespace {

// Starts from characters, and merges neighbours in the order of the file's list.
class Bpe {
 public:
  Bpe(const Setting& model, const Vocabulary& vocabulary);

  void operator()(const Piece& word, std::vector<Id>& ids) const;

 private:
  static constexpr Id merged_away = UINT32_MAX;
  static constexpr std::size_t max_short_run = 32;

  struct Merge {
    std::uint32_t rank;
    Id result;
  };

  static std::uint64_t pack(std::uint64_t high, std::uint64_t low) { return high << 32U | low; }

  void add_merge(std::string_view left, std::string_view right, std::uint32_t rank);
  // `marks` tell for each token whether it stems from a user, and are empty if the word's are.
  void merge(std::span<Id> run, std::span<char> marks) const;
  void merge_short(std::span<Id> run) const;
  void append_characters(const Piece& word, std::vector<Id>& ids, std::string& marks) const;

  const Vocabulary& vocabulary_;
  std::string prefix_;
  std::string suffix_;
  std::optional<std::string> unknown_;
  ByteFallback bytes_;
  bool fuse_unknown_;
  std::vector<bool> is_own_word_;  // Whether a word that spells this token becomes just this token.
  std::array<std::optional<Id>, 0x180> alphabet_;  // The first characters, with all of GPT-2's.
  Table<std::uint64_t, Merge> merges_;
  // The pairs of bytes that meet in some merge. Between others a word falls apart, so that a text
  // with no pre-tokenizer is merged in short runs.
  std::vector<bool> joints_ = std::vector<bool>(1U << 16U);
  std::vector<std::array<unsigned char, 2>> ends_;  // Each token's first and last byte.
};

Bpe::Bpe(const Setting& model, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      prefix_(model["continuing_subword_prefix"].text_or("")),
      suffix_(model["end_of_word_suffix"].text_or("")),
      bytes_(model, vocabulary),
      fuse_unknown_(model["fuse_unk"].flag_or(false)),
      is_own_word_(vocabulary.size(), model["ignore_merges"].flag_or(false)),
      ends_(vocabulary.size()) {
  if (model["dropout"] && model["dropout"].number() != 0)
    fail(ErrorKind::unsupported, "the tokenizer's 'dropout' is not supported: set it to null");
  if (model["unk_token"]) unknown_ = model["unk_token"].text();
  for (char32_t code = 0; code < alphabet_.size(); ++code)
    alphabet_[code] = vocabulary.find_in_model(to_utf8(code));
  for (const auto& [spelling, id] : model["vocab"].members()) {
    if (spelling.empty()) continue;
    ends_[id.count()] = {static_cast<unsigned char>(spelling.front()),
                         static_cast<unsigned char>(spelling.back())};
  }
  std::uint32_t rank = 0;
  for (const Setting& merge : model["merges"].items()) {
    if (!merge.is_text()) {
      add_merge(merge.pair().first.text(), merge.pair().second.text(), rank++);
    } else if (const std::string_view line = merge.text(); !line.starts_with("#version")) {
      const std::size_t space = line.find(' ');
      if (space == std::string_view::npos)
        fail(ErrorKind::invalid, "the merge {} is not two tokens", quote(line));
      add_merge(line.substr(0, space), line.substr(space + 1), rank++);
    }
  }
  if (unknown_ && !vocabulary.find_in_model(*unknown_)) return;  // Then encoding may throw.
  std::vector<Id> ids;
  for (const auto& [spelling, id] : model["vocab"].members()) {
    ids.clear();
    (*this)({spelling}, ids);
    if (ids.size() == 1 && ids.front() == vocabulary.find_in_model(spelling) &&
        vocabulary[ids.front()].spelling == spelling)
      is_own_word_[ids.front()] = true;
  }
}

void Bpe::add_merge(std::string_view left, std::string_view right, std::uint32_t rank) {
  const Id first = vocabulary_.require(left);
  const Id second = vocabulary_.require(right);
  const std::string_view rest = right.substr(std::min(prefix_.size(), right.size()));
  merges_[pack(first, second)] = {rank, vocabulary_.require(std::string(left).append(rest))};
  joints_[ends_[first][1] << 8U | ends_[second][0]] = true;
}

void Bpe::append_characters(const Piece& word, std::vector<Id>& ids, std::string& marks) const {
  const bool affixed = !prefix_.empty() || !suffix_.empty();
  bool after_unknown = false;
  std::string affixed_spelling;
  const std::size_t before = ids.size();
  for_each_rune(word.text, [&](Rune rune) {
    const Piece character = word.part(rune.begin, rune.end);
    std::string_view spelling = character.text;
    if (affixed) {
      spelling = affixed_spelling.assign(rune.begin > 0 ? prefix_ : "")
                     .append(spelling)
                     .append(rune.end == word.text.size() ? suffix_ : "");
    }
    const auto id = !affixed && rune.code < alphabet_.size() ? alphabet_[rune.code]
                                                             : vocabulary_.find_in_model(spelling);
    const bool known = id && vocabulary_.allows(*id, character);
    if (known) ids.push_back(*id);
    const bool unknown = !known && !bytes_.append(spelling, ids);
    if (unknown && unknown_ && !(fuse_unknown_ && after_unknown))
      ids.push_back(vocabulary_.require(*unknown_));
    after_unknown = unknown;
    if (!word.marks.empty()) marks.resize(ids.size() - before, character.from_user() ? 1 : 0);
  });
}

void Bpe::merge(std::span<Id> run, std::span<char> marks) const {
  struct Symbol {
    std::uint32_t previous;
    std::uint32_t next;
    Merge with_next;
  };
  constexpr Merge none{UINT32_MAX, 0};
  const auto size = static_cast<std::uint32_t>(run.size());
  boost::container::small_vector<Symbol, 64> symbols(size);
  boost::container::small_vector<std::uint64_t, 128> heap;  // Ranks and places, some outdated.
  const auto consider = [&](std::uint32_t at) {
    Symbol& symbol = symbols[at];
    symbol.with_next = none;
    if (symbol.next == size) return;
    const auto found = merges_.find(pack(run[at], run[symbol.next]));
    if (found == merges_.end()) return;
    const bool from_user = !marks.empty() && (marks[at] | marks[symbol.next]) != 0;
    if (from_user && vocabulary_.is_control(found->second.result)) return;
    symbol.with_next = found->second;
    heap.push_back(pack(found->second.rank, at));
    std::ranges::push_heap(heap, std::greater());
  };
  for (std::uint32_t at = 0; at < size; ++at) {
    symbols[at] = {at - 1, at + 1};
    consider(at);
  }
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const std::uint64_t best = heap.back();
    heap.pop_back();
    const auto at = static_cast<std::uint32_t>(best);
    Symbol& symbol = symbols[at];
    if (run[at] == merged_away || pack(symbol.with_next.rank, at) != best) continue;
    run[at] = symbol.with_next.result;
    run[symbol.next] = merged_away;
    if (!marks.empty() && marks[symbol.next] != 0) marks[at] = 1;
    symbol.next = symbols[symbol.next].next;
    if (symbol.next < size) symbols[symbol.next].previous = at;
    consider(at);
    if (at > 0) consider(symbol.previous);
  }
}

// The same, where a search for the best pair is quicker than a heap.
void Bpe::merge_short(std::span<Id> run) const {
  constexpr std::uint64_t never = UINT64_MAX;
  std::array<std::uint64_t, max_short_run> pairs{};  // Each one's rank, then its place.
  std::array<Id, max_short_run> results{};
  std::uint64_t alive = (1UL << run.size()) - 1;
  const auto after = [&](std::size_t at) { return at + 1 + std::countr_zero(alive >> (at + 1)); };
  const auto consider = [&](std::size_t at) {
    const auto found =
        after(at) < run.size() ? merges_.find(pack(run[at], run[after(at)])) : merges_.end();
    pairs[at] = found == merges_.end() ? never : pack(found->second.rank, at);
    if (found != merges_.end()) results[at] = found->second.result;
  };
  for (std::size_t at = 0; at < run.size(); ++at) consider(at);
  for (std::uint64_t best = 0;
       (best = std::ranges::min(std::span(pairs).first(run.size()))) != never;) {
    const std::size_t at = static_cast<std::uint32_t>(best);
    const std::size_t gone = after(at);
    run[at] = results[at];
    run[gone] = merged_away;
    pairs[gone] = never;
    alive &= ~(1UL << gone);
    consider(at);
    if (at > 0) consider(std::bit_width(alive & ((1UL << at) - 1)) - 1);
  }
}

void Bpe::operator()(const Piece& word, std::vector<Id>& ids) const {
  const auto whole = vocabulary_.find_in_model(word.text);
  if (whole && is_own_word_[*whole] && vocabulary_.allows(*whole, word))
    return ids.push_back(*whole);
  std::size_t kept = ids.size();
  std::string marks;
  append_characters(word, ids, marks);
  const std::span all = std::span(ids).subspan(kept);
  for (std::size_t begin = 0, end = 1; begin < all.size(); begin = end++) {
    while (end < all.size() && joints_[ends_[all[end - 1]][1] << 8U | ends_[all[end]][0]]) ++end;
    const std::size_t count = end - begin;
    if (count == 1) continue;
    if (marks.empty() && count <= max_short_run) {
      merge_short(all.subspan(begin, count));
    } else {
      merge(all.subspan(begin, count),
            marks.empty() ? marks : std::span(marks).subspan(begin, count));
    }
  }
  for (std::size_t at = 0; at < all.size(); ++at) {
    if (all[at] == merged_away) continue;
    if (marks.empty() || marks[at] == 0 || !vocabulary_.is_control(all[at])) ids[kept++] = all[at];
  }
  ids.resize(kept);
}

}  // namespace

WordModel read_bpe(const Setting& model, const Vocabulary& vocabulary) {
  return Bpe(model, vocabulary);
}

}  // namespace stagepipe::tokenizing

#include <algorithm>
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

  void operator()(std::string_view word, bool plain, std::vector<Id>& ids) const;

 private:
  static constexpr Id merged_away = UINT32_MAX;

  struct Merge {
    std::uint32_t rank;
    Id result;
  };

  static std::uint64_t pack(std::uint64_t high, std::uint64_t low) { return high << 32U | low; }

  [[nodiscard]] bool allows(Id id, bool plain) const { return !plain || !vocabulary_[id].control; }

  void add_merge(std::string_view left, std::string_view right, std::uint32_t rank);
  void merge(std::span<Id> run, bool plain) const;
  void append_characters(std::string_view word, bool plain, std::vector<Id>& ids) const;

  const Vocabulary& vocabulary_;
  std::string prefix_;
  std::string suffix_;
  std::optional<std::string> unknown_;
  ByteFallback bytes_;
  bool fuse_unknown_;
  bool whole_words_;
  std::array<std::optional<Id>, 0x180> alphabet_;  // The first characters, with all of GPT-2's.
  boost::unordered_flat_map<std::uint64_t, Merge> merges_;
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
      whole_words_(model["ignore_merges"].flag_or(false)),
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
}

void Bpe::add_merge(std::string_view left, std::string_view right, std::uint32_t rank) {
  const Id first = vocabulary_.require(left);
  const Id second = vocabulary_.require(right);
  const std::string_view rest = right.substr(std::min(prefix_.size(), right.size()));
  merges_[pack(first, second)] = {rank, vocabulary_.require(std::string(left).append(rest))};
  joints_[ends_[first][1] << 8U | ends_[second][0]] = true;
}

void Bpe::append_characters(std::string_view word, bool plain, std::vector<Id>& ids) const {
  const bool affixed = !prefix_.empty() || !suffix_.empty();
  bool after_unknown = false;
  std::string affixed_spelling;
  for_each_rune(word, [&](Rune rune) {
    std::string_view spelling = word.substr(rune.begin, rune.end - rune.begin);
    if (affixed) {
      spelling = affixed_spelling.assign(rune.begin > 0 ? prefix_ : "")
                     .append(spelling)
                     .append(rune.end == word.size() ? suffix_ : "");
    }
    const auto id = !affixed && rune.code < alphabet_.size() ? alphabet_[rune.code]
                                                             : vocabulary_.find_in_model(spelling);
    const bool known = id && allows(*id, plain);
    if (known) ids.push_back(*id);
    const bool unknown = !known && !bytes_.append(spelling, ids);
    if (unknown && unknown_ && !(fuse_unknown_ && after_unknown))
      ids.push_back(vocabulary_.require(*unknown_));
    after_unknown = unknown;
  });
}

void Bpe::merge(std::span<Id> run, bool plain) const {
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
    if (found == merges_.end() || !allows(found->second.result, plain)) return;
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
    symbol.next = symbols[symbol.next].next;
    if (symbol.next < size) symbols[symbol.next].previous = at;
    consider(at);
    if (at > 0) consider(symbol.previous);
  }
}

void Bpe::operator()(std::string_view word, bool plain, std::vector<Id>& ids) const {
  const auto whole = whole_words_ ? vocabulary_.find_in_model(word) : std::nullopt;
  if (whole && allows(*whole, plain)) return ids.push_back(*whole);
  std::size_t kept = ids.size();
  append_characters(word, plain, ids);
  for (std::size_t begin = kept, end = kept + 1; begin < ids.size(); begin = end++) {
    while (end < ids.size() && joints_[ends_[ids[end - 1]][1] << 8U | ends_[ids[end]][0]]) ++end;
    const std::span run = std::span(ids).subspan(begin, end - begin);
    if (run.size() > 1) merge(run, plain);
    for (const Id id : run)
      if (id != merged_away) ids[kept++] = id;
  }
  ids.resize(kept);
}

}  // namespace

WordModel read_bpe(const Setting& model, const Vocabulary& vocabulary) {
  return Bpe(model, vocabulary);
}

}  // namespace stagepipe::tokenizing

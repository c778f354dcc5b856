#include "text/tokenizer/added_tokens.h"

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {
namespace {

bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
  return (begin > 0 && is_pattern_word(rune_before(text, begin).code)) ||
         (end < text.size() && is_pattern_word(rune_at(text, end).code));
}

}  // namespace

AddedTokens::AddedTokens(const Setting& list, Vocabulary& vocabulary,
                         const Normalizer* normalizer) {
  if (!list) return;
  const std::vector<Setting> tokens = list.items();
  std::size_t bytes = 0;
  for (const Setting& token : tokens) bytes += token["content"].text().size();
  Budget budget(bytes);
  for (const Setting& token : tokens) {
    const auto id = static_cast<Id>(token["id"].count());
    if (token["normalized"].flag_or(!vocabulary[id].special) != (normalizer != nullptr)) continue;
    Editor editor({token["content"].text()}, budget);
    if (normalizer != nullptr) normalizer->apply(editor);
    if (editor.text().size() > max_spelling_bytes)
      fail(ErrorKind::invalid, "token {} grows to more than {} bytes", id, max_spelling_bytes);
    vocabulary.decode_as(id, editor.text());
    trie_.insert(editor.text(), static_cast<std::uint32_t>(tokens_.size()));
    tokens_.push_back({id, editor.text().size(), vocabulary.is_control(id),
                       token["single_word"].flag_or(false), token["lstrip"].flag_or(false),
                       token["rstrip"].flag_or(false)});
  }
}

const AddedTokens::Added* AddedTokens::longest_at(const Piece& piece, std::size_t begin) const {
  const Added* longest = nullptr;
  trie_.for_each_prefix(piece.text.substr(begin), [&](std::size_t length, std::uint32_t index) {
    if (!tokens_[index].control || !piece.part(begin, begin + length).from_user())
      longest = &tokens_[index];
  });
  return longest;
}

void AddedTokens::split(const Piece& piece, Budget& budget, std::vector<Id>& ids,
                        const std::function<void(const Piece&)>& rest) const {
  const std::string_view text = piece.text;
  std::size_t done = 0;
  for (std::size_t at = 0; !tokens_.empty() && (at = trie_.next_start(text, at)) < text.size();) {
    budget.check_time();
    const Added* token = longest_at(piece, at);
    const std::size_t found = at;
    at += token == nullptr ? 1 : token->length;
    if (token == nullptr || (token->single_word && touches_word(text, found, at))) continue;
    Piece before = piece.part(done, found);
    if (token->strips_left) before = before.part(0, trailing_space(before.text));
    if (!before.text.empty()) rest(before);
    ids.push_back(token->id);
    done = at = token->strips_right ? skip(text, at, is_space) : at;
  }
  if (done < text.size()) rest(piece.part(done, text.size()));
}

}  // namespace stagepipe::tokenizing

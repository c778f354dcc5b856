#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe {

Tokenizer::Parts::Parts(const tokenizing::Setting& file)
    : vocabulary(file),
      raw_tokens(file["added_tokens"], vocabulary, nullptr),
      normalizer(file["normalizer"]),
      normalized_tokens(file["added_tokens"], vocabulary, &normalizer),
      pre_tokenizer(file),
      model(read_model(file["model"], vocabulary)),
      post_processor(file["post_processor"]),
      decoder(file["decoder"], pre_tokenizer.byte_level()) {}

std::vector<tokenizing::Id> Tokenizer::Parts::encode(std::string_view text,
                                                     std::string_view marks) const {
  tokenizing::Budget budget(text.size());
  if (!simdjson::validate_utf8(text))
    fail(ErrorKind::invalid, "the text is not UTF-8 at byte {}", tokenizing::valid_length(text));
  std::vector<tokenizing::Id> ids;
  ids.reserve(text.size() / 3);
  const tokenizing::PreTokenizer::Sink on_word = [&](const tokenizing::Piece& words, auto ends) {
    cache.append(words.text, ends, ids, [&](std::size_t begin, std::size_t end) {
      budget.check_size(ids.size());
      return encode_word(words.part(begin, end), budget, ids);
    });
    budget.check_size(ids.size());
  };
  raw_tokens.split({text, marks, true}, budget, ids, [&](const tokenizing::Piece& raw) {
    tokenizing::Editor editor(raw, budget);
    normalizer.apply(editor);
    normalized_tokens.split(editor.piece(), budget, ids, [&](const tokenizing::Piece& normalized) {
      pre_tokenizer.split(normalized, budget, on_word);
    });
    budget.check_size(ids.size());
  });
  return ids;
}

bool Tokenizer::Parts::encode_word(const tokenizing::Piece& word, tokenizing::Budget& budget,
                                   std::vector<tokenizing::Id>& ids) const {
  const std::size_t before = ids.size();
  budget.check_time();
  pre_tokenizer.byte_level() ? model({tokenizing::to_byte_alphabet(word.text)}, ids)
                             : model({word.text}, ids);

  // Only a word that gave a control token needs its marks.
  const auto is_control = [&](tokenizing::Id id) { return vocabulary.is_control(id); };
  if (std::none_of(ids.begin() + before, ids.end(), is_control)) return true;
  if (!word.from_user()) return false;
  ids.resize(before);
  tokenizing::Editor editor(word, budget);
  if (pre_tokenizer.byte_level()) tokenizing::spell_in_byte_alphabet(editor);
  editor.end_pass();
  model(editor.piece(), ids);
  return false;
}

tokenizing::Decoder::Texts Tokenizer::Parts::spell(std::span<const Token> tokens,
                                                   bool skip_special) const {
  tokenizing::Decoder::Texts spellings;
  for (const Token token : tokens) {
    const auto* entry = vocabulary.entry(token);
    if (entry == nullptr) fail(ErrorKind::invalid, "the tokenizer has no token {}", token);
    if (!skip_special || !entry->special) spellings.push_back(entry->spelling);
  }
  return spellings;
}

Tokenizer::Tokenizer(std::string_view json) {
  simdjson::dom::parser parser;
  const tokenizing::Setting file(parser, json);
  const std::string version = file["version"].text_or("1.0");
  if (version != "1.0" && version != "2.0") file["version"].refuse();
  parts_ = std::make_shared<const Parts>(file);
}

Encoding Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return parts_->post_processor.join(std::array{parts_->encode(text)}, add_special_tokens);
}

Encoding Tokenizer::encode_pair(std::string_view first, std::string_view second) const {
  return parts_->post_processor.join(std::array{parts_->encode(first), parts_->encode(second)},
                                     true);
}

std::vector<Token> Tokenizer::encode_prompt(const MarkedText& prompt) const {
  check_invariant(prompt.from_user.size() == prompt.text.size());
  const std::string marks(prompt.from_user.begin(), prompt.from_user.end());
  return parts_->post_processor.join(std::array{parts_->encode(prompt.text, marks)}, false).tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special) const {
  return tokenizing::Decoder(parts_->decoder)
      .run(parts_->spell(tokens, skip_special), tokenizing::Decoder::Place::end);
}

std::string Tokenizer::bytes_of(Token token) const {
  return tokenizing::Decoder(parts_->decoder)
      .run(parts_->spell({&token, 1}, false), tokenizing::Decoder::Place::alone);
}

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  return parts_->vocabulary.find(spelling);
}

bool Tokenizer::has(Token token) const { return parts_->vocabulary.entry(token) != nullptr; }

bool Tokenizer::is_special(Token token) const {
  const auto* entry = parts_->vocabulary.entry(token);
  return entry != nullptr && entry->special;
}

std::size_t Tokenizer::size() const { return parts_->vocabulary.size(); }

}  // namespace stagepipe

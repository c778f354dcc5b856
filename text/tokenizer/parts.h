#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/word_cache.h"
#include "text/tokenizer/word_model.h"

namespace stagepipe {

// The components of a file, in the order in which a text meets them.
struct Tokenizer::Parts {
  explicit Parts(const tokenizing::Setting& file);
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  // `marks` are as a Piece's.
  [[nodiscard]] std::vector<tokenizing::Id> encode(std::string_view text,
                                                   std::string_view marks = {}) const;
  // Whether any other such word would get the same tokens.
  bool encode_word(const tokenizing::Piece& word, tokenizing::Budget& budget,
                   std::vector<tokenizing::Id>& ids) const;
  [[nodiscard]] tokenizing::Decoder::Texts spell(std::span<const Token> tokens,
                                                 bool skip_special) const;

  tokenizing::Vocabulary vocabulary;
  tokenizing::AddedTokens raw_tokens;
  tokenizing::Normalizer normalizer;
  tokenizing::AddedTokens normalized_tokens;
  tokenizing::PreTokenizer pre_tokenizer;
  tokenizing::WordCache cache;
  tokenizing::WordModel model;
  tokenizing::PostProcessor post_processor;
  tokenizing::Decoder decoder;  // At the start of a stream.
};

}  // namespace stagepipe

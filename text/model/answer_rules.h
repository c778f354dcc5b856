#pragma once

#include "stagepipe/generation.h"
#include "text/model/config_files.h"
#include "text/tokenizer/tokenizer.h"

namespace stagepipe {

// What an encoder-decoder's settings ask of each text that it writes, as Transformers applies them:
// forced_bos_token_id, min_length and no_repeat_ngram_size.
class AnswerRules {
 public:
  AnswerRules(ConfigFiles& files, const Tokenizer& tokenizer, Tokens end_tokens);

  // Sets its start tokens, and any filter.
  void apply_to(Generation& generation) const;

 private:
  class Filter;

  Tokens start_;
  Tokens end_tokens_;
  std::size_t vocabulary_;
  std::size_t min_length_ = 0;  // With the start.
  std::size_t ngram_length_ = 0;
};

}  // namespace stagepipe

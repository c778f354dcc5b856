#pragma once

#include <memory>
#include <span>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace stagepipe {

namespace tokenizing {
class Decoder;
}

// Decodes an answer token by token, in constant time for each, amortised. Every piece is UTF-8, and
// together they are what the answer adds to the decoded prompt. Throws as `Tokenizer::decode` does.
class Detokenizer {
 public:
  // `prompt_tail` is the end of the prompt. If it has a token that is not skipped, the answer keeps
  // its leading space; if not, it is decoded as a text of its own.
  Detokenizer(const Tokenizer& tokenizer, std::span<const Token> prompt_tail, bool skip_special);
  Detokenizer(Detokenizer&&) noexcept;
  Detokenizer& operator=(Detokenizer&&) noexcept;
  ~Detokenizer();

  // The text that no later token can change. A run of SentencePiece's byte tokens comes only when
  // it ends, because one stray byte turns all of it into U+FFFD.
  [[nodiscard]] std::string add(Token token);

  // The rest, with U+FFFD for an unfinished character.
  [[nodiscard]] std::string finish();

 private:
  std::shared_ptr<const Tokenizer::Parts> parts_;
  std::unique_ptr<tokenizing::Decoder> decoder_;
  bool skip_special_;
};

}  // namespace stagepipe

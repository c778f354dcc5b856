#pragma once

#include <functional>
#include <memory>

#include "stagepipe/generation.h"
#include "text/grammar/answer_form.h"
#include "text/tokenizer/tokenizer.h"

namespace stagepipe {

// Holds answers to a form, token by token, with xgrammar. Thread-safe.
class Grammars {
 public:
  using MakeFilter = std::function<std::shared_ptr<TokenFilter>()>;

  Grammars(const Tokenizer& tokenizer, const Tokens& end_tokens);

  // It may take seconds; recent forms are remembered. Throws `invalid` for a bad schema, and
  // `unsupported` for one that cannot be enforced.
  [[nodiscard]] MakeFilter compile(const AnswerForm& form) const;

 private:
  struct Compiler;
  std::shared_ptr<Compiler> compiler_;
};

}  // namespace stagepipe

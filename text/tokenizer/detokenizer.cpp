#include "text/tokenizer/detokenizer.h"

#include <tuple>

#include "text/tokenizer/parts.h"

namespace stagepipe {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const Token> prompt_tail,
                         bool skip_special)
    : parts_(tokenizer.parts_),
      decoder_(std::make_unique<tokenizing::Decoder>(parts_->decoder)),
      skip_special_(skip_special) {
  std::ignore =
      decoder_->run(parts_->spell(prompt_tail, skip_special), tokenizing::Decoder::Place::prompt);
}

Detokenizer::Detokenizer(Detokenizer&&) noexcept = default;
Detokenizer& Detokenizer::operator=(Detokenizer&&) noexcept = default;
Detokenizer::~Detokenizer() = default;

std::string Detokenizer::add(Token token) {
  return decoder_->run(parts_->spell({&token, 1}, skip_special_),
                       tokenizing::Decoder::Place::within);
}

std::string Detokenizer::finish() { return decoder_->run({}, tokenizing::Decoder::Place::end); }

}  // namespace stagepipe

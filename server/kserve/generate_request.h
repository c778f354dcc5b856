#pragma once

#include "stagepipe/engine.h"
#include "tensor/buffer.h"
#include "text/model/answer_text.h"

namespace stagepipe {

struct GenerateRequest {
  Generation generation;
  std::optional<std::string> text;  // In place of its tokens.
  std::uint64_t priority = 0;
  std::uint64_t timeout_microseconds = 0;
};

// `body` must come from a Pool, for its padding. Throws `invalid`, naming the field.
[[nodiscard]] GenerateRequest decode_generate_request(const Buffer& body);

// Gathers a generation's tokens, and their text if it was asked in text, until they are sent.
class TokenAnswer {
 public:
  struct Part {
    Tokens tokens;
    std::optional<std::string> text;
  };

  // Tokenises the request's text, if it has one, and sets the call's terms. Throws.
  TokenAnswer(const Engine& engine, GenerateRequest& request, Call& call);

  void add(const NewToken& token);
  [[nodiscard]] Part take();

 private:
  std::optional<AnswerText> text_;
  Tokens tokens_;
  std::string unsent_text_;
};

// `finish_reason` is there only once it has finished.
[[nodiscard]] std::string encode_tokens(const TokenAnswer::Part& part, Finish finish);

}  // namespace stagepipe

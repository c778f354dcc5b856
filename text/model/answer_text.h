#pragma once

#include "text/reply_reader.h"
#include "text/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace stagepipe {

// Turns an answer's tokens into text as they come: decoded, told apart, and ended at a stop string
// in its content.
class AnswerText {
 public:
  // An answer that goes on from `prompt`, and is not a text of its own, keeps its leading space.
  AnswerText(const Tokenizer& tokenizer, std::span<const Token> prompt,
             std::span<const std::string> stops = {}, ReplyFormat format = {});

  [[nodiscard]] ReplyDelta add(Token token) { return up_to_stop(reader_.read(decode(token))); }
  // Gives what was held back. Call it once, last.
  [[nodiscard]] ReplyDelta finish();

  [[nodiscard]] bool has_stopped() const { return stops_.stopped(); }

 private:
  [[nodiscard]] std::string decode(Token token);
  [[nodiscard]] ReplyDelta up_to_stop(ReplyDelta delta);

  Tokenizer tokenizer_;
  Detokenizer detokenizer_;
  StopStrings stops_;
  ReplyReader reader_;
};

void append(ReplyDelta& delta, ReplyDelta more);

}  // namespace stagepipe

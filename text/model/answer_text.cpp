#include "text/model/answer_text.h"

#include <algorithm>

namespace stagepipe {

AnswerText::AnswerText(const Tokenizer& tokenizer, std::span<const Token> prompt,
                       std::span<const std::string> stops, ReplyFormat format)
    : tokenizer_(tokenizer),
      detokenizer_(tokenizer, prompt.last(std::min(prompt.size(), 16UZ)), true),
      stops_(stops),
      reader_(format) {}

// A model may have more logits than its tokenizer has tokens.
std::string AnswerText::decode(Token token) {
  if (!tokenizer_.has(token)) return "";
  if (!tokenizer_.is_special(token)) return detokenizer_.add(token);
  std::string spelling = tokenizer_.bytes_of(token);
  return is_reply_tag(spelling) ? spelling : "";
}

ReplyDelta AnswerText::up_to_stop(ReplyDelta delta) {
  delta.content = stops_.add(delta.content);
  if (stops_.stopped()) delta.tool_calls.clear();
  return delta;
}

ReplyDelta AnswerText::finish() {
  ReplyDelta delta = reader_.read(detokenizer_.finish());
  append(delta, reader_.finish());
  delta = up_to_stop(std::move(delta));
  delta.content += stops_.finish();
  return delta;
}

void append(ReplyDelta& delta, ReplyDelta more) {
  delta.reasoning += more.reasoning;
  delta.content += more.content;
  std::ranges::move(more.tool_calls, std::back_inserter(delta.tool_calls));
}

}  // namespace stagepipe

#pragma once

#include "server/openai/completion_request.h"
#include "text/model/answer_text.h"

namespace stagepipe {

// One answer of a chat or a completion, from its tokens to its JSON.
class Choice {
 public:
  // Both must outlive it.
  Choice(const Tokenizer& tokenizer, const CompletionRequest& request, std::size_t index);

  void add(const NewToken& token);
  [[nodiscard]] bool has_finished() const { return finish_reason_ != nullptr; }

  // For a stream: what has come since the last call, as the choice of each of up to three chunks.
  [[nodiscard]] std::vector<std::string> take_chunks();
  // Otherwise: all of it, once it has finished.
  [[nodiscard]] std::string take_whole();

 private:
  void note_logprobs(const std::vector<Logprob>& logprobs);
  [[nodiscard]] std::string take_message();
  [[nodiscard]] std::string take_logprobs();
  [[nodiscard]] std::string json_with(std::string_view body, std::string_view logprobs,
                                      bool is_last) const;

  const Tokenizer* tokenizer_;
  const CompletionRequest* request_;
  std::size_t index_;
  AnswerText text_;
  const char* finish_reason_ = nullptr;
  bool has_called_ = false;
  bool has_sent_role_ = false;
  std::size_t characters_ = 0;

  // Not taken yet. A chat's log-probabilities are one list; a completion's are four.
  ReplyDelta delta_;
  std::array<std::string, 4> logprobs_;
};

// Letters and digits, at random.
[[nodiscard]] std::string random_id(std::size_t length);

}  // namespace stagepipe

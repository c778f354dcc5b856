#pragma once

#include "server/openai/fields.h"
#include "text/model/text_model.h"

namespace stagepipe {

// What a chat or a completion asks for. Each prompt gets `choice_count` answers.
struct CompletionRequest {
  bool is_chat = false;
  std::vector<Tokens> prompts;
  std::vector<std::string> echoes;  // What each prompt's answers start with, if anything.
  std::size_t choice_count = 1;
  Generation generation;  // But for the tokens.
  std::vector<std::string> stops;
  AnswerForm form;
  bool streams = false;
  bool streams_usage = false;
  std::uint64_t priority = 0;
};

// These tokenise. They throw for any field that is wrong or would be ignored.
[[nodiscard]] CompletionRequest read_chat(Fields& fields, const TextModel& model,
                                          std::size_t max_context);
[[nodiscard]] CompletionRequest read_completion(Fields& fields, const TextModel& model,
                                                std::size_t max_context);

}  // namespace stagepipe

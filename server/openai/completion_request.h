#pragma once

#include "server/openai/fields.h"
#include "text/model/text_model.h"

namespace stagepipe {

// What a chat or a completion asks for. Each prompt gets `choice_count` answers.
struct CompletionRequest {
  bool is_chat = false;
  bool has_encoder = false;  // Then an answer does not go on from its prompt.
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

struct PromptRoom {
  std::size_t max_context = 0;
  bool has_encoder = false;  // Then a prompt has that many tokens to itself.
};

// These tokenise. They throw for any field that is wrong or would be ignored.
[[nodiscard]] CompletionRequest read_chat(Fields& fields, const TextModel& model,
                                          const PromptRoom& room);
[[nodiscard]] CompletionRequest read_completion(Fields& fields, const TextModel& model,
                                                const PromptRoom& room);

}  // namespace stagepipe

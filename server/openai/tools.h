#pragma once

#include "server/openai/fields.h"
#include "text/grammar/answer_form.h"

namespace stagepipe {

// From response_format, tools, tool_choice and parallel_tool_calls. It has the tools that may be
// called.
[[nodiscard]] AnswerForm read_answer_form(Fields& fields);

// Adds the format that the prompt teaches. Throws if the model's own calls could not be read.
void settle_reply_format(AnswerForm& form, ReplyFormat taught, const Fields& fields);

}  // namespace stagepipe

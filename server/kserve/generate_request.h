#pragma once

#include "coordinator/generation/generation_scheduler.h"
#include "tensor/buffer.h"

namespace stagepipe {

// `body` must come from a Pool, for its padding. Throws `invalid`, naming the field.
[[nodiscard]] Prompt decode_generate_request(const Buffer& body);

// `finish_reason` is there only once it has finished.
[[nodiscard]] std::string encode_tokens(const Tokens& tokens, GenerationScheduler::Finish finish);

}  // namespace stagepipe

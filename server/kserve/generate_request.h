#pragma once

#include "stagepipe/generation.h"
#include "tensor/buffer.h"

namespace stagepipe {

struct GenerateRequest {
  Generation generation;
  std::optional<std::string> text;  // In place of its tokens.
  std::uint64_t priority = 0;
  std::uint64_t timeout_microseconds = 0;
};

// `body` must come from a Pool, for its padding. Throws `invalid`, naming the field.
[[nodiscard]] GenerateRequest decode_generate_request(const Buffer& body);

// `finish_reason` is there only once it has finished.
[[nodiscard]] std::string encode_tokens(const Tokens& tokens, Finish finish,
                                        const std::optional<std::string>& text);

}  // namespace stagepipe

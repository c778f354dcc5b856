#pragma once

#include "graph/kinds/decoder.h"
#include "stagepipe/generation.h"

namespace stagepipe {

// Throws `invalid` for a prompt that is empty, too long, of the wrong kind, or holds an unknown
// token.
void check_prompt(const Generation& generation, const Decoder& decoder, std::size_t max_context);

}  // namespace stagepipe

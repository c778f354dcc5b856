#pragma once

#include <span>

#include "proto/frame.pb.h"
#include "runtime/value/value.h"

namespace stagepipe {

// The token that follows one row's `scores`. It depends on nothing but these arguments, so a
// generation that is rebuilt goes on as it would have.
[[nodiscard]] std::int64_t pick_token(std::span<const float> scores,
                                      const proto::Sampling& sampling);

// One int64 for each step, from the last position of `logits`; -1 where none is wanted.
[[nodiscard]] Value pick_tokens(const Value& logits, const proto::Itinerary& itinerary, Pool& pool);

}  // namespace stagepipe

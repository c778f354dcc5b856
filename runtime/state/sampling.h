#pragma once

#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

// One int64 for each step, from the last position of `logits`; -1 where none is wanted.
[[nodiscard]] Value pick_tokens(const Value& logits, const proto::Itinerary& itinerary, Pool& pool);

}  // namespace stagepipe

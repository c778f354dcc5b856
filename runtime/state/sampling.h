#pragma once

#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

// One int64 for each of its samplings, from the last rows of `logits`. It is -1 for a row that has
// a NaN, or whose best is not finite.
[[nodiscard]] Value pick_tokens(const Value& logits, const proto::FrameMetadata& metadata, Pool& pool);

}  // namespace stagepipe

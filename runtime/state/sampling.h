#pragma once

#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

// One int64 for each of its samplings, from the last rows of `logits`. It is -1 for a row that has
// a NaN, or whose best is not finite. The samplings make way for the log-probabilities they ask
// for.
[[nodiscard]] Value pick_tokens(const Value& logits, proto::FrameMetadata& metadata, Pool& pool);

}  // namespace stagepipe

#pragma once

#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

// One int64 for each of its samplings, from the last rows of `logits`. It is -1 for a row that has
// a NaN, or whose best is not finite. The samplings make way for the log-probabilities they ask
// for.
[[nodiscard]] Value pick_tokens(const Value& logits, proto::FrameMetadata& metadata, Pool& pool);

// A draft model's pick, and the probability that it gives that token. With none, both are 0.
struct Guess {
  std::int64_t token = 0;
  float confidence = 0;
};
[[nodiscard]] std::vector<Guess> guess_tokens(const Value& logits,
                                              std::span<const proto::Sampling* const> samplings);

}  // namespace stagepipe

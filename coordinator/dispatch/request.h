#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "base/error.h"
#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

struct Request {
  NumberedValues inputs;
  std::string label;             // What a trace calls it.
  std::uint64_t priority = 0;    // See Scheduler::Traits.
  std::int64_t deadline_ns = 0;  // Likewise.
  std::stop_token client_left;
  bool may_merge = false;         // With others, and be cut, if the plan has a `max_batch`.
  proto::FrameMetadata metadata;  // With a step or an epoch, it goes to its replica as it is.
};

struct Answer {
  NumberedValues outputs;
  std::size_t rows = 1;
  std::int64_t queue_ns = 0;    // Until its first piece entered a ring.
  std::int64_t compute_ns = 0;  // From then on.
  // Only for a request with an epoch: what its frame came back with.
  std::shared_ptr<const proto::FrameMetadata> metadata;
  std::uint64_t microbatch = 0;
};

using Result = std::expected<Answer, Error>;

// Runs exactly once, on any thread, perhaps before the request's submission returns. It must not
// block.
using OnResult = std::move_only_function<void(Result)>;

}  // namespace stagepipe

#pragma once

#include "graph/signature.h"
#include "proto/control.pb.h"
#include "runtime/program_runner.h"

namespace stagepipe {

// Runs a draft model's own loop, on the rank that holds it.
class Drafter {
 public:
  Drafter(const proto::Load::DraftModel& model, const std::shared_ptr<Pool>& pool,
          const ProgramRunner::Options& options);

  // Fills in the guesses of each of the frame's drafts. Throws as a ProgramRunner does.
  void guess(proto::FrameMetadata& metadata, const std::stop_token& stop);

  [[nodiscard]] std::uint64_t used_cache_bytes() const { return runner_.used_cache_bytes(); }

 private:
  ProgramRunner runner_;
  Signature signature_;
  ValueId logits_;
  std::int64_t vocabulary_;
};

}  // namespace stagepipe

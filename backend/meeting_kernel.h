#pragma once

#include "backend/ort/ort_api.h"
#include "kernels/attention.h"
#include "tensor/exchange.h"

namespace stagepipe {

// Runs one GroupMeeting node. Without an exchange it meets nobody, which is good only for timing.
struct MeetingKernel {
  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads) const;

  std::uint32_t number = 0;
  std::int64_t joined_columns = 0;  // 0: it sums.
  Exchange exchange;
};

}  // namespace stagepipe

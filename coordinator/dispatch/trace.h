#pragma once

#include "coordinator/dispatch/activity.h"

namespace stagepipe {

// In the trace event format, which Perfetto opens.
[[nodiscard]] std::string trace_json(const std::vector<TraceSpan>& spans);

}  // namespace stagepipe

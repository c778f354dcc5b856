#pragma once

#include "coordinator/pipeline/pipeline.h"
#include "engine/statistics.h"

namespace stagepipe {

// In Prometheus's text format. Does not block: the ranks' figures are from their last heartbeats.
[[nodiscard]] std::string metrics_text(const std::string& model, const Statistics::Counts& counts,
                                       const Pipeline& pipeline);

}  // namespace stagepipe

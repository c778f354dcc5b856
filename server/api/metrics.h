#pragma once

#include "stagepipe/engine.h"

namespace stagepipe {

// In Prometheus's text format. Does not block: the ranks' figures are from their last heartbeats.
[[nodiscard]] std::string metrics_text(const Engine& engine);

}  // namespace stagepipe

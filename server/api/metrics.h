#pragma once

#include "engine/catalog/catalog.h"

namespace stagepipe {

// In Prometheus's text format. Does not block: the ranks' figures are from their last heartbeats.
[[nodiscard]] std::string metrics_text(const Catalog& catalog);

}  // namespace stagepipe

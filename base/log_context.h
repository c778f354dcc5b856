#pragma once

#include <cstdint>
#include <optional>

#include "base/correlation_id.h"

namespace stagepipe {

// What this thread's log lines are about: null, and nothing, if they are about none.
[[nodiscard]] const CorrelationId* logged_microbatch();
[[nodiscard]] std::optional<std::uint32_t> logged_rank();

// Sets those for as long as it lives. `microbatch` must outlive it.
class LogContext {
 public:
  explicit LogContext(const CorrelationId& microbatch,
                      std::optional<std::uint32_t> rank = std::nullopt);
  ~LogContext();
  LogContext(const LogContext&) = delete;
  LogContext& operator=(const LogContext&) = delete;
};

}  // namespace stagepipe

#include "base/log_context.h"

namespace stagepipe {
namespace {

thread_local const CorrelationId* current_microbatch = nullptr;
thread_local std::optional<std::uint32_t> current_rank;

}  // namespace

const CorrelationId* logged_microbatch() { return current_microbatch; }
std::optional<std::uint32_t> logged_rank() { return current_rank; }

LogContext::LogContext(const CorrelationId& microbatch, std::optional<std::uint32_t> rank) {
  current_microbatch = &microbatch;
  current_rank = rank;
}

LogContext::~LogContext() {
  current_microbatch = nullptr;
  current_rank.reset();
}

}  // namespace stagepipe

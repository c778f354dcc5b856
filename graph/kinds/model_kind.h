#pragma once

#include <cstdint>

namespace stagepipe {

// It picks a model's graph passes, its costs, what its ranks keep, and its scheduler.
enum class ModelKind : std::uint8_t {
  stateless,
  stateful,  // With --state.
  decoder,   // It generates tokens.
};

}  // namespace stagepipe

#pragma once

#include "base/error.h"

namespace stagepipe {

// 1: failed while running. 2: bad usage, model or input. 3: does not fit.
[[nodiscard]] constexpr int exit_status(ErrorKind kind) {
  if (kind == ErrorKind::does_not_fit) return 3;
  return kind == ErrorKind::invalid || kind == ErrorKind::unsupported ? 2 : 1;
}

}  // namespace stagepipe

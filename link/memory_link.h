#pragma once

#include <memory>
#include <utility>

#include "link/link.h"

namespace stagepipe {

// Both ends of a link inside one process. Buffers are handed over as they are, past any limit,
// and callbacks run on the sender's thread.
[[nodiscard]] std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> make_memory_link();

}  // namespace stagepipe

#pragma once

#include <memory>

#include "base/descriptor.h"
#include "link/link.h"

namespace stagepipe {

// A link over a connected stream socket, with one thread for each direction.
// Destroying it waits up to two seconds for the other end to take what is still queued.
[[nodiscard]] std::unique_ptr<Link> make_socket_link(Descriptor socket);

}  // namespace stagepipe

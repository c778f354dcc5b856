#pragma once

#include <memory>
#include <stop_token>

#include "base/queue.h"
#include "link/link.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

// Measures the link to the next rank, and answers the previous rank's measurement. All ranks must
// make one.
class LinkProbe {
 public:
  explicit LinkProbe(MpiWorld& world);

  [[nodiscard]] double bytes_per_second(const std::stop_token& stop);

 private:
  double seconds_to_send(std::size_t bytes, const std::stop_token& stop);

  Queue<Message> receipts_;
  std::unique_ptr<Link> next_;
  std::unique_ptr<Link> previous_;
};

}  // namespace stagepipe

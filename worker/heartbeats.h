#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "link/link.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

// For a rank other than 0: watches rank 0, and exchanges heartbeats with the ranks beside it, whose
// links the coordinator cannot see.
class Heartbeats {
 public:
  explicit Heartbeats(MpiWorld& world);

  void set_timeout(std::chrono::duration<double> timeout) { timeout_ = timeout; }
  void send();

  // Returns a rank that has been silent for too long. Silence is counted in ticks, so that a rank
  // that was itself paused blames no other.
  [[nodiscard]] std::optional<std::uint32_t> tick(std::chrono::duration<double> length);

 private:
  struct Peer {
    std::unique_ptr<Link> link;  // Null for rank 0, whose heartbeats come with its orders.
    std::chrono::duration<double> silence{};
  };

  MpiWorld& world_;
  std::chrono::duration<double> timeout_{20};
  std::map<std::uint32_t, Peer> peers_;
};

}  // namespace stagepipe

#pragma once

#include <memory>
#include <vector>

#include "link/mpi/mpi_world.h"
#include "link/receive_buffers.h"
#include "proto/control.pb.h"
#include "worker/stage.h"

namespace stagepipe {

// The links that bring frames to a rank's stage and take them away. Rank 0 also feeds and drains
// every ring, for the coordinator.
class RingLinks {
 public:
  // Only rank 0 has an `uplink`. `stage` must be stopped before this is destroyed.
  RingLinks(MpiWorld* world, std::unique_ptr<Link> uplink, const proto::Load& load,
            std::shared_ptr<Pool> pool, Stage& stage);

  // Null if this rank is in no ring.
  [[nodiscard]] Link* out() const { return out_; }

  // Call it when the weights are loaded, and the pool's room is known.
  void set_credit();

 private:
  void join_as_rank_zero(MpiWorld* world, const proto::Load& load);
  void route(Message message);

  std::shared_ptr<Pool> pool_;
  Stage& stage_;
  bool hosts_coordinator_;
  std::size_t max_held_frames_ = 3;
  std::shared_ptr<ReceiveBuffers> frame_intake_ = std::make_shared<ReceiveBuffers>(pool_);
  std::shared_ptr<ReceiveBuffers> result_intake_ = std::make_shared<ReceiveBuffers>(pool_);
  Link* out_ = nullptr;

  // Each link's callbacks use only what is declared above it.
  std::unique_ptr<Link> next_;
  std::vector<std::unique_ptr<Link>> heads_;  // By replica. Null for the one that starts here.
  std::unique_ptr<Link> in_;  // On rank 0, the coordinator's; results go back through it.
  std::vector<std::unique_ptr<Link>> tails_;
};

}  // namespace stagepipe

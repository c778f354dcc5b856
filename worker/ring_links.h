#pragma once

#include <memory>
#include <vector>

#include "link/mpi/mpi_world.h"
#include "link/receive_buffers.h"
#include "proto/control.pb.h"
#include "worker/stage.h"

namespace stagepipe {

// The links that bring frames to a rank's stage and take them away. Rank 0 also feeds and drains
// every ring, for the coordinator. In tensor groups, each member passes its own frames to the same
// member of the next, and only the first member's come back.
class RingLinks {
 public:
  // Only rank 0 has an `uplink`. `stage` must be stopped before this is destroyed.
  RingLinks(MpiWorld* world, std::unique_ptr<Link> uplink, const proto::Load& load,
            std::shared_ptr<Pool> pool, Stage& stage);

  [[nodiscard]] const Stage::Neighbours& neighbours() const { return neighbours_; }

  // Call it when the weights are loaded, and the pool's room is known.
  void set_credit();

 private:
  // Where rank 0 sends one ring's frames. A null link stands for its own stage.
  struct Entrance {
    std::vector<std::unique_ptr<Link>> members;
    std::unique_ptr<Link> draft;
  };

  void join_ring(MpiWorld* world, const proto::Load& load);
  void join_as_rank_zero(MpiWorld* world, const proto::Load& load);
  void route(Message message);

  std::shared_ptr<Pool> pool_;
  Stage& stage_;
  bool hosts_coordinator_;
  std::size_t max_held_frames_ = 3;
  std::shared_ptr<ReceiveBuffers> frame_intake_ = std::make_shared<ReceiveBuffers>(pool_);
  std::shared_ptr<ReceiveBuffers> result_intake_ = std::make_shared<ReceiveBuffers>(pool_);
  Stage::Neighbours neighbours_;

  // Each link's callbacks use only what is declared above it.
  std::unique_ptr<Link> next_;
  std::vector<Entrance> entrances_;  // By replica. None if all frames are for this stage.
  std::unique_ptr<Link> drafts_;
  std::unique_ptr<Link> in_;  // On rank 0, the coordinator's; results go back through it.
  std::vector<std::unique_ptr<Link>> tails_;
};

}  // namespace stagepipe

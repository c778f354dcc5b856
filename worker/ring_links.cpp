#include "worker/ring_links.h"

#include "base/byte_size.h"

namespace stagepipe {

namespace {

using Channel = MpiWorld::Channel;

// A frame for which rank 0 had no room goes on as an error frame.
Message passed_on(Message frame) {
  return frame.refused_bytes > 0 ? encode(decode_frame(std::move(frame), "rank 0"))
                                 : std::move(frame);
}

}  // namespace

RingLinks::RingLinks(MpiWorld* world, std::unique_ptr<Link> uplink, const proto::Load& load,
                     std::shared_ptr<Pool> pool, Stage& stage)
    : pool_(std::move(pool)),
      stage_(stage),
      hosts_coordinator_(load.coordinator_bytes() > 0),
      in_(std::move(uplink)) {
  const std::uint32_t rank = load.stage().rank();
  if (load.stage().replica() >= 0) {
    const proto::Load::Ring& ring = load.rings(load.stage().replica());
    if (rank != 0) in_ = world->connect(rank == ring.first_rank() ? 0 : rank - 1, Channel::frames);
    if (rank != ring.last_rank()) {
      next_ = world->connect(rank + 1, Channel::frames);
    } else if (rank != 0) {
      next_ = world->connect(0, Channel::results);
    }
    out_ = next_ ? next_.get() : in_.get();
  }
  if (rank == 0) join_as_rank_zero(world, load);
  if (in_)
    in_->start({.receive_buffers = frame_intake_,
                .on_message = [this](Message frame) { route(std::move(frame)); },
                .on_close = [] {}});
}

void RingLinks::join_as_rank_zero(MpiWorld* world, const proto::Load& load) {
  for (const proto::Load::Ring& ring : load.rings()) {
    heads_.push_back(ring.first_rank() != 0 ? world->connect(ring.first_rank(), Channel::frames)
                                            : nullptr);
    if (ring.last_rank() == 0) continue;
    tails_.emplace_back(world->connect(ring.last_rank(), Channel::results))
        ->start({.receive_buffers = result_intake_,
                 .on_message = [this](Message frame) { in_->send(passed_on(std::move(frame))); },
                 .on_close = [] {}});
  }
  if (heads_.size() == 1 && !heads_.front()) {
    heads_.clear();
  } else {
    max_held_frames_ = 4UZ * world->size();
  }
}

void RingLinks::route(Message message) {
  Link* head = heads_.empty() ? nullptr : heads_.at(replica_of(message)).get();
  if (head != nullptr) return head->send(passed_on(std::move(message)));
  stage_.push(std::move(message));
}

// Frames may take a share of the pool, and leave the rest to the step. Results have a share of
// their own, which only the coordinator holds up, so the ring always drains. One may stay there
// while its client reads it, so a second always has room. Tiny frames are not counted: waiting for
// each would cost more than computing it.
void RingLinks::set_credit() {
  constexpr std::size_t free_bytes = 256_KiB;
  Credit::Limits results{
      .bytes = pool_->room_bytes() / 4, .free_bytes = free_bytes, .sure_payloads = 2};
  if (!hosts_coordinator_) results.payloads = 2;
  frame_intake_->credit().set_limits(
      {.payloads = max_held_frames_, .bytes = pool_->room_bytes() / 2, .free_bytes = free_bytes});
  result_intake_->credit().set_limits(results);
  stage_.send_credit().set_limits(next_ ? Credit::Limits{.payloads = 1, .free_bytes = free_bytes}
                                        : results);
}

}  // namespace stagepipe

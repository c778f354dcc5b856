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
  if (load.is_urgent() && world != nullptr) world->stay_alert();
  if (load.stage().replica() >= 0) join_ring(world, load);
  if (load.stage().rank() == 0) join_as_rank_zero(world, load);
  if (in_)
    in_->start({.receive_buffers = frame_intake_,
                .on_message = [this](Message frame) { route(std::move(frame)); },
                .on_close = [] {}});
}

void RingLinks::join_ring(MpiWorld* world, const proto::Load& load) {
  const proto::Load::Ring& ring = load.rings(load.stage().replica());
  const std::uint32_t rank = load.stage().rank();
  const std::uint32_t member = load.stage().member();
  const std::uint32_t size = load.group_size();
  if (rank != 0)
    in_ = world->connect(rank < ring.first_rank() + size ? 0 : rank - size, Channel::frames);
  if (rank + size <= ring.last_rank())
    next_ = world->connect(rank + size, Channel::frames);
  else if (rank != 0 && member == 0)
    next_ = world->connect(0, Channel::results);
  neighbours_.next = next_ || rank != 0 ? next_.get() : in_.get();
  if (size > 1) neighbours_.group = &world->join_group(rank - member, size, pool_);

  if (load.reports_backlog()) neighbours_.previous = in_.get();
  if (load.stage().latest_cut() > 0)
    next_->start(
        {.on_message = [this](const Message&) { stage_.note_taken_by_next(); }, .on_close = [] {}});
  if (load.has_draft() && rank != 0) {
    drafts_ = world->connect(0, Channel::drafts);
    drafts_->start({.on_message = [this](Message frame) { stage_.push(std::move(frame)); },
                    .on_close = [] {}});
  }
}

void RingLinks::join_as_rank_zero(MpiWorld* world, const proto::Load& load) {
  for (const proto::Load::Ring& ring : load.rings()) {
    Entrance& entrance = entrances_.emplace_back();
    for (std::uint32_t rank = ring.first_rank(); rank < ring.first_rank() + load.group_size();
         ++rank)
      entrance.members.push_back(rank != 0 ? world->connect(rank, Channel::frames) : nullptr);
    if (ring.draft_rank() != 0) entrance.draft = world->connect(ring.draft_rank(), Channel::drafts);
    const std::uint32_t tail = ring.last_rank() + 1 - load.group_size();
    if (tail == 0) continue;
    tails_.emplace_back(world->connect(tail, Channel::results))
        ->start({.receive_buffers = result_intake_,
                 .on_message = [this](Message frame) { in_->send(passed_on(std::move(frame))); },
                 .on_close = [] {}});
  }
  const Entrance& first = entrances_.front();
  if (entrances_.size() == 1 && !first.members.back() && !first.draft)
    entrances_.clear();
  else if (entrances_.size() > 1 || first.members.front())
    max_held_frames_ = 4UZ * world->size();
}

void RingLinks::route(Message message) {
  if (entrances_.empty()) return stage_.push(std::move(message));
  const proto::FrameMetadata metadata = metadata_of(message);
  const Entrance& entrance = entrances_.at(metadata.replica());
  for (const std::unique_ptr<Link>& link :
       metadata.drafts().empty() ? std::span(entrance.members) : std::span(&entrance.draft, 1))
    link ? link->send(passed_on(message)) : stage_.push(message);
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

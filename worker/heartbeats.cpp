#include "worker/heartbeats.h"

namespace stagepipe {

Heartbeats::Heartbeats(MpiWorld& world) : world_(world) {
  peers_[0];
  for (const std::uint32_t rank : {world.rank() - 1, world.rank() + 1}) {
    if (rank == 0 || rank == world.size()) continue;
    peers_[rank].link = world.connect(rank, MpiWorld::Channel::control);
    peers_[rank].link->start(
        {.on_message = [](const Message& /*heartbeat*/) {}, .on_close = [] {}});
  }
}

void Heartbeats::send() {
  for (const auto& [rank, peer] : peers_) {
    if (peer.link) peer.link->send({});
  }
}

std::optional<std::uint32_t> Heartbeats::tick(std::chrono::duration<double> length) {
  for (auto& [rank, peer] : peers_) {
    peer.silence = world_.has_heard_from(rank) ? 0 * length : peer.silence + length;
    // Longer than the coordinator waits, so that one message tells of a loss, and not one a rank.
    if (peer.silence > timeout_ + std::chrono::seconds(rank == 0 ? 1 : 3)) return rank;
  }
  return std::nullopt;
}

}  // namespace stagepipe

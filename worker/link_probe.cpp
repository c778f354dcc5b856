#include "worker/link_probe.h"

#include "base/clock.h"
#include "base/error.h"
#include "link/receive_buffers.h"

namespace stagepipe {

LinkProbe::LinkProbe(MpiWorld& world) {
  // With two ranks, both links join the same pair.
  const auto channel_into = [](std::uint32_t rank) {
    return rank == 0 ? MpiWorld::Channel::probe_home : MpiWorld::Channel::probe;
  };
  const std::uint32_t next = (world.rank() + 1) % world.size();
  next_ = world.connect(next, channel_into(next));
  next_->start({.on_message = [this](Message receipt) { receipts_.push(std::move(receipt)); },
                .on_close = [] {}});
  previous_ =
      world.connect((world.rank() + world.size() - 1) % world.size(), channel_into(world.rank()));
  previous_->start(
      {.receive_buffers = std::make_shared<ReceiveBuffers>(
           std::make_shared<Pool>(Pool::Options{.max_idle_bytes = 0})),
       .on_message = [link = previous_.get()](const Message& /*probe*/) { link->send({}); },
       .on_close = [] {}});
}

double LinkProbe::bytes_per_second(const std::stop_token& stop) {
  seconds_to_send(0, stop);  // Waits for the other end, and connects to it.
  std::size_t bytes = 256_KiB;
  while (bytes < 4_MiB && seconds_to_send(bytes, stop) < 0.05) bytes *= 2;
  double fastest = std::numeric_limits<double>::max();
  for (int i = 0; i < 3; ++i) fastest = std::min(fastest, seconds_to_send(bytes, stop));
  return static_cast<double>(bytes) / fastest;
}

double LinkProbe::seconds_to_send(std::size_t bytes, const std::stop_token& stop) {
  Message probe{.payload = {Buffer(std::string(bytes, 'x'))}};
  const std::int64_t start = steady_nanoseconds();
  next_->send(std::move(probe));
  while (!receipts_.pop_until(std::chrono::steady_clock::now() + std::chrono::milliseconds(50))) {
    throw_if_stopped(stop);
  }
  return to_seconds(steady_nanoseconds() - start);
}

}  // namespace stagepipe

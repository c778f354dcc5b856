#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tensor/buffer.h"

namespace stagepipe {

class ReceiveBuffers;

struct Message {
  std::string header;
  std::vector<Buffer> payload;
  // Not 0 if the receiver could never have room for a payload this large: only the header came.
  std::uint64_t refused_bytes = 0;
};

// One end of an ordered, two-way channel: in memory, over a socket, or over MPI.
class Link {
 public:
  // The callbacks run one at a time, on a thread of the link's choosing, and must not block.
  struct Receiver {
    std::shared_ptr<ReceiveBuffers>
        receive_buffers;  // Where payloads land. May be null if none are sent.
    std::function<void(Message)> on_message;
    std::function<void()> on_close;  // Once, last: either end closed, or the other was lost.
  };

  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // Closes the link. No callback runs afterwards; do not destroy it from one.
  virtual ~Link() = default;

  // Call it once. Messages that came earlier are delivered first.
  virtual void start(Receiver receiver) = 0;

  // Queues the message without copying its payload. Thread-safe; never blocks.
  // After `close`, the message is dropped.
  virtual void send(Message message) = 0;

  // The other end still gets what was sent before. What it sends from now on may be dropped.
  virtual void close() = 0;
};

// What joins the coordinator to rank 0. Control has a link of its own, so that it never waits
// behind frames.
struct Uplink {
  std::unique_ptr<Link> control;
  std::unique_ptr<Link> frames;
};

}  // namespace stagepipe

#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include <mpi.h>

#include "tensor/buffer.h"

namespace stagepipe {

// Completes the request if it can. Never blocks.
[[nodiscard]] bool is_complete(MPI_Request& request);

// Sends or receives one payload straight from or into its buffers, in chunks, because MPI counts
// bytes in an int. It holds the buffers, so none is reused before MPI is done with it.
class MpiTransfer {
 public:
  enum class Direction : std::uint8_t { send, receive };

  struct Route {
    MPI_Comm communicator;
    int peer = 0;
    int tag = 0;
  };

  MpiTransfer(Direction direction, const Route& route, std::vector<Buffer> payload)
      : direction_(direction), route_(route), payload_(std::move(payload)) {}

  // Whether a chunk was started or finished.
  bool advance();
  [[nodiscard]] bool is_done() const { return next_buffer_ == payload_.size() && chunks_.empty(); }

 private:
  void start_chunk();

  Direction direction_;
  Route route_;
  std::vector<Buffer> payload_;
  std::size_t next_buffer_ = 0;
  std::size_t next_offset_ = 0;
  std::deque<MPI_Request> chunks_;
};

}  // namespace stagepipe

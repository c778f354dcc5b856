#include "link/mpi/mpi_transfer.h"

#include <algorithm>

#include "link/mpi/mpi_world.h"

namespace stagepipe {

bool is_complete(MPI_Request& request) {
  int complete = 0;
  MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
  return complete != 0;
}

bool MpiTransfer::advance() {
  constexpr std::size_t max_chunks_in_flight = 8;
  bool moved = false;
  for (; !chunks_.empty() && is_complete(chunks_.front()); moved = true) chunks_.pop_front();
  for (; next_buffer_ < payload_.size() && chunks_.size() < max_chunks_in_flight; moved = true) {
    start_chunk();
  }
  return moved;
}

void MpiTransfer::start_chunk() {
  const Buffer& buffer = payload_[next_buffer_];
  const std::size_t size = std::min(MpiWorld::chunk_bytes, buffer.size() - next_offset_);
  if (size > 0) {
    std::byte* data = buffer.data() + next_offset_;
    const auto& [communicator, peer, tag] = route_;
    MPI_Request* request = &chunks_.emplace_back();
    if (direction_ == Direction::send) {
      MPI_Isend(data, static_cast<int>(size), MPI_BYTE, peer, tag, communicator, request);
    } else {
      MPI_Irecv(data, static_cast<int>(size), MPI_BYTE, peer, tag, communicator, request);
    }
  }
  next_offset_ += size;
  if (next_offset_ == buffer.size()) {
    ++next_buffer_;
    next_offset_ = 0;
  }
}

}  // namespace stagepipe

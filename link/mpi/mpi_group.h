#pragma once

#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "link/group.h"
#include "link/mpi/mpi_transfer.h"
#include "tensor/pool.h"

namespace stagepipe {

// Each member sends its part to every other, and polls until it has theirs: a meeting lasts
// microseconds, and the poller sleeps for longer. On one host MPI passes them through shared
// memory.
class MpiGroup final : public Group {
 public:
  struct Place {
    MPI_Comm communicator;  // For groups alone.
    int first_rank = 0;
    int size = 1;
    int rank = 0;
  };

  // `mpi` is held for each call of MPI's, on any thread. This must outlive MPI.
  MpiGroup(const Place& place, std::mutex& mpi, std::shared_ptr<Pool> pool)
      : place_(place), mpi_(mpi), pool_(std::move(pool)), inboxes_(place.size) {}

  void next_frame() override;
  [[nodiscard]] std::vector<Buffer> exchange(std::uint32_t meeting, std::span<const std::byte> own,
                                             const std::stop_token& stop) override;
  void give_up(const Error& error) override;
  [[nodiscard]] std::optional<Error> failure() const override { return failure_; }
  [[nodiscard]] std::int64_t waited_nanoseconds() const override { return waited_nanoseconds_; }

 private:
  // It starts each message. The rest is a member's part, or the error that it gave up for.
  struct Header {
    std::uint64_t frame = 0;
    std::uint32_t meeting = 0;
    std::uint32_t gives_up = 0;
  };
  struct Transfer {
    Buffer bytes;
    MPI_Request request = MPI_REQUEST_NULL;
    std::uint64_t frame = 0;  // Of one that is sent.

    [[nodiscard]] Header header() const;
    [[nodiscard]] Buffer body() const {
      return bytes.slice(sizeof(Header), bytes.size() - sizeof(Header));
    }
  };

  void send_to_all(const Buffer& bytes, const Header& header, std::span<const std::byte> body);
  void advance();
  [[nodiscard]] bool has_met(std::uint32_t meeting);
  void wait(std::uint32_t meeting, const std::stop_token& stop);

  Place place_;
  std::mutex& mpi_;
  std::shared_ptr<Pool> pool_;
  std::vector<std::deque<Transfer>> inboxes_;  // By member.
  std::list<Transfer> sends_;
  std::uint64_t frame_ = 0;
  std::optional<Error> failure_;
  std::int64_t waited_nanoseconds_ = 0;
};

}  // namespace stagepipe

#include "link/mpi/mpi_group.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <thread>

#include "base/clock.h"
#include "link/frame.h"

namespace stagepipe {

MpiGroup::Header MpiGroup::Transfer::header() const {
  Header found;
  std::memcpy(&found, bytes.data(), sizeof found);
  return found;
}

void MpiGroup::send_to_all(const Buffer& bytes, const Header& header,
                           std::span<const std::byte> body) {
  std::memcpy(bytes.data(), &header, sizeof header);
  std::ranges::copy(body, bytes.data() + sizeof header);
  const std::scoped_lock lock(mpi_);
  for (int rank = place_.first_rank; rank < place_.first_rank + place_.size; ++rank) {
    if (rank == place_.rank) continue;
    MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, 0, place_.communicator,
              &sends_.emplace_back(bytes, MPI_REQUEST_NULL, frame_).request);
  }
}

// Takes in whatever has come, and drops what is left over from earlier frames.
void MpiGroup::advance() {
  const std::scoped_lock lock(mpi_);
  while (true) {
    int found = 0;
    MPI_Status status{};
    MPI_Iprobe(MPI_ANY_SOURCE, 0, place_.communicator, &found, &status);
    if (found == 0) break;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    Transfer& transfer =
        inboxes_[status.MPI_SOURCE - place_.first_rank].emplace_back(pool_->allocate(size));
    MPI_Irecv(transfer.bytes.data(), size, MPI_BYTE, status.MPI_SOURCE, 0, place_.communicator,
              &transfer.request);
  }
  sends_.remove_if([](Transfer& transfer) { return is_complete(transfer.request); });
  for (std::deque<Transfer>& inbox : inboxes_) {
    for (Transfer& transfer : inbox) std::ignore = is_complete(transfer.request);
    while (!inbox.empty() && inbox.front().request == MPI_REQUEST_NULL &&
           inbox.front().header().frame < frame_)
      inbox.pop_front();
  }
}

void MpiGroup::next_frame() {
  ++frame_;
  failure_.reset();
  waited_nanoseconds_ = 0;
}

// Its own part must have gone too: once it computes again, nothing would push that on.
bool MpiGroup::has_met(std::uint32_t meeting) {
  bool has_all = !std::ranges::contains(sends_, frame_, &Transfer::frame);
  for (const auto& [member, inbox] : std::views::enumerate(inboxes_)) {
    if (place_.first_rank + member == place_.rank) continue;
    for (const Transfer& transfer : inbox) {
      if (transfer.request != MPI_REQUEST_NULL || transfer.header().frame != frame_ ||
          transfer.header().gives_up == 0)
        continue;
      proto::Error error;
      check_invariant(error.ParseFromString(transfer.body().text()));
      throw from_proto(error);
    }
    if (inbox.empty() || inbox.front().request != MPI_REQUEST_NULL)
      has_all = false;
    else if (const Header next = inbox.front().header();
             next.frame != frame_ || next.meeting != meeting)
      fail(ErrorKind::failed, "ranks {} and {} of a group are out of step", place_.rank,
           place_.first_rank + member);
  }
  return has_all;
}

void MpiGroup::wait(std::uint32_t meeting, const std::stop_token& stop) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (advance(); !has_met(meeting) && !stop.stop_requested(); advance()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > 2ms)
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 64, 1ms));
    else
      std::this_thread::yield();
  }
}

std::vector<Buffer> MpiGroup::exchange(std::uint32_t meeting, std::span<const std::byte> own,
                                       const std::stop_token& stop) {
  const std::int64_t start = steady_nanoseconds();
  Transfer sent;
  try {
    if (own.size() > 1_GiB)
      fail(ErrorKind::does_not_fit, "a group's part is over 1 GiB; lower --max-batch");
    sent.bytes = pool_->allocate(sizeof(Header) + own.size());
    send_to_all(sent.bytes, {frame_, meeting}, own);
    wait(meeting, stop);
  } catch (const Error& error) {
    failure_ = error;
    throw;
  }
  waited_nanoseconds_ += steady_nanoseconds() - start;
  throw_if_stopped(stop);
  std::vector<Buffer> parts;
  for (auto [member, inbox] : std::views::enumerate(inboxes_)) {
    const bool is_own = place_.first_rank + member == place_.rank;
    parts.push_back((is_own ? sent : inbox.front()).body());
    if (!is_own) inbox.pop_front();
  }
  return parts;
}

// It needs no room in the pool, which may be what is lacking.
void MpiGroup::give_up(const Error& error) {
  const std::string why = to_proto(error).SerializeAsString();
  send_to_all(Buffer(std::string(sizeof(Header) + why.size(), '\0')),
              {.frame = frame_, .gives_up = 1}, std::as_bytes(std::span(why)));
  try {
    advance();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is taken in with a later frame.
  }
}

}  // namespace stagepipe

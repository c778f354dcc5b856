#include "link/mpi/mpi_channel.h"

#include <utility>

#include "base/error.h"
#include "base/rush.h"

namespace stagepipe {

void MpiChannel::start(Link::Receiver receiver) {
  const std::scoped_lock lock(receiver_mutex_);
  receiver_ = std::move(receiver);
}

void MpiChannel::send(Message message) {
  const std::scoped_lock lock(outbox_mutex_);
  if (!closing_) outbox_.push_back(std::move(message));
}

void MpiChannel::close() {
  const std::scoped_lock lock(outbox_mutex_);
  closing_ = true;
}

void MpiChannel::detach() {
  close();
  const std::scoped_lock lock(receiver_mutex_);
  receiver_.reset();
}

void MpiChannel::take_notice(Notice notice, MPI_Message& message, int bytes) {
  if (notice == Notice::envelope || notice == Notice::close) {
    Posted& arrival = arrived_.emplace_back(std::string(bytes, '\0'));
    arrival.is_close = notice == Notice::close;
    MPI_Imrecv(arrival.bytes.data(), bytes, MPI_BYTE, &message, &arrival.request);
    return;
  }
  MPI_Mrecv(nullptr, 0, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  if (owed_answers_ > 0) {
    --owed_answers_;
    return;
  }
  const auto answered = std::ranges::find(sending_, false, &Outgoing::is_accepted);
  check_invariant(answered != sending_.end());
  answered->is_accepted = true;
  if (notice == Notice::skip) sending_.erase(answered);
}

bool MpiChannel::advance() {
  bool moved = advance_outgoing();
  const std::scoped_lock lock(receiver_mutex_);
  if (sent_close_ && receiver_) {
    receiver_->on_close();
    receiver_.reset();
  }
  // No further than one round of chunks, or a huge payload would hold up the heartbeats.
  while (advance_incoming()) {
    moved = true;
    if (receiving_) break;
  }
  return moved;
}

bool MpiChannel::is_transferring() const {
  return receiving_ || (!sending_.empty() && sending_.front().is_accepted);
}

bool MpiChannel::waits_only_for_peer() const {
  return sent_.empty() && arrived_.empty() && !awaiting_room_;
}

bool MpiChannel::is_finished() const {
  return sent_close_ && received_close_ && sent_.empty() && sending_.empty() &&
         owed_answers_ == 0 && !receiving_;
}

void MpiChannel::post(Notice notice, std::string bytes) {
  check_invariant(std::in_range<int>(bytes.size()));
  has_news_for_peer_ = true;
  Posted& posted = sent_.emplace_back(std::move(bytes));
  MPI_Isend(posted.bytes.data(), static_cast<int>(posted.bytes.size()), MPI_BYTE, payloads_.peer,
            payloads_.tag * notice_kinds + std::to_underlying(notice), notices_, &posted.request);
}

// Small envelopes that are ready together share a notice, which stays below the size from which
// MPI needs an answer before it sends.
void MpiChannel::post_all(std::vector<Message>& messages) {
  constexpr std::size_t max_shared_bytes = 3072;
  std::string envelopes;
  for (Message& message : messages) {
    watch_for_rush();
    const std::size_t bytes = message.header.size() + total_bytes(message.payload);
    if (!envelopes.empty() && envelopes.size() + bytes > max_shared_bytes)
      post(Notice::envelope, std::exchange(envelopes, {}));
    if (envelopes.empty()) envelopes.reserve(max_shared_bytes / 4);
    Envelope::seal(message, envelopes);
    if (message.payload.empty()) continue;
    const bool is_early = total_bytes(message.payload) <= max_early_bytes;
    sending_.push_back(
        {{MpiTransfer::Direction::send, payloads_, std::move(message.payload)}, is_early});
  }
  post(Notice::envelope, std::move(envelopes));
}

bool MpiChannel::advance_outgoing() {
  std::unique_lock lock(outbox_mutex_);
  const bool closing = closing_;
  bool moved = !outbox_.empty();
  if (moved) {
    std::vector<Message> messages = std::exchange(outbox_, {});
    lock.unlock();
    post_all(messages);
  } else {
    lock.unlock();
  }
  if (closing && !std::exchange(sent_close_, true)) post(Notice::close);
  for (; !sent_.empty() && is_complete(sent_.front().request); sent_.pop_front())
    has_news_for_peer_ = true;
  if (sending_.empty()) return moved;
  Outgoing& first = sending_.front();
  if ((!first.is_early && !first.is_accepted) || !first.transfer.advance()) return moved;
  // Chunks that are posted after their envelope are news; that the last has gone is not.
  has_news_for_peer_ = has_news_for_peer_ || !first.transfer.is_done();
  if (first.transfer.is_done()) {
    owed_answers_ += first.is_accepted ? 0 : 1;
    sending_.pop_front();
  }
  return true;
}

// Takes the oldest message one phase further.
bool MpiChannel::advance_incoming() {
  if (receiving_) {
    if (!receiving_->advance()) return false;
    chunk_arrived_ = has_news_for_peer_ = true;
    if (receiving_->is_done()) {
      receiving_.reset();
      deliver();
    }
    return true;
  }
  if (awaiting_room_) {
    if (!admit_envelope(*awaiting_room_)) return false;
    awaiting_room_.reset();
    return true;
  }
  if (arrived_.empty() || (unopened_.empty() && !is_complete(arrived_.front().request)))
    return false;
  if (arrived_.front().is_close) {
    received_close_ = true;
    close();
  } else {
    if (unopened_.empty()) unopened_ = arrived_.front().bytes;
    awaiting_room_ = Envelope::open(unopened_);
  }
  if (unopened_.empty()) arrived_.pop_front();
  return true;
}

bool MpiChannel::admit_envelope(Envelope& envelope) {
  if (!sent_close_ && !(receiver_ && envelope.admit(receiver_->receive_buffers.get(), incoming_)))
    return false;
  std::vector<Buffer> room = envelope.payload_follows() ? incoming_.payload : std::vector<Buffer>();
  if (envelope.payload_follows() && room.empty() && envelope.payload_bytes() <= max_early_bytes) {
    for (const std::uint64_t size : envelope.sizes) room.emplace_back(std::string(size, '\0'));
  }
  if (envelope.payload_follows()) post(room.empty() ? Notice::skip : Notice::accept);
  if (room.empty()) {
    deliver();
  } else {
    receiving_.emplace(MpiTransfer::Direction::receive, payloads_, std::move(room));
  }
  return true;
}

void MpiChannel::deliver() {
  watch_for_rush();
  Message message = std::exchange(incoming_, {});
  if (receiver_) receiver_->on_message(std::move(message));
}

}  // namespace stagepipe

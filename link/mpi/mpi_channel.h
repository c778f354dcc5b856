#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "link/envelope.h"
#include "link/link.h"
#include "link/mpi/mpi_transfer.h"

namespace stagepipe {

// The protocol of one link over MPI. Envelopes go at once, small ones together. A payload waits at
// the sender until the receiver has buffers for it and answers `accept`, or never will and answers
// `skip`. But one of up to `max_early_bytes` is always accepted, if only to be dropped, so its
// sends are posted without waiting: on one host the receiver can then take it while the sender's
// polls are rare. Each end sends `close` once, last but for such answers.
class MpiChannel {
 public:
  // A notice's tag is `notice_kinds` times the channel's number, plus one of these.
  enum class Notice : std::uint8_t { envelope, accept, skip, close };
  static constexpr int notice_kinds = 4;
  static constexpr std::size_t max_early_bytes = std::size_t{4} << 20U;

  MpiChannel(MPI_Comm notices, const MpiTransfer::Route& payloads)
      : notices_(notices), payloads_(payloads) {}

  [[nodiscard]] int number() const { return payloads_.tag; }
  [[nodiscard]] int peer() const { return payloads_.peer; }

  // For any thread: see Link. After `detach`, no callback runs.
  void start(Link::Receiver receiver);
  void send(Message message);
  void close();
  void detach();

  // For the polling thread only.
  void take_notice(Notice notice, MPI_Message& message, int bytes);
  bool advance();  // Whether anything happened.
  bool take_chunk_arrived() { return std::exchange(chunk_arrived_, false); }
  // Whether anything has been sent, or taken off the peer's hands, since the last such call.
  bool take_news_for_peer() { return std::exchange(has_news_for_peer_, false); }
  [[nodiscard]] bool is_transferring() const;
  [[nodiscard]] bool waits_only_for_peer() const;
  [[nodiscard]] bool is_finished() const;

 private:
  struct Posted {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
    bool is_close = false;
  };

  struct Outgoing {
    MpiTransfer transfer;
    bool is_early = false;
    bool is_accepted = false;
  };

  void post(Notice notice, std::string bytes = {});
  void post_all(std::vector<Message>& messages);
  bool advance_outgoing();
  bool advance_incoming();
  bool admit_envelope(Envelope& envelope);
  void deliver();

  MPI_Comm notices_;
  MpiTransfer::Route payloads_;

  std::mutex outbox_mutex_;
  std::vector<Message> outbox_;
  bool closing_ = false;

  std::mutex receiver_mutex_;
  std::optional<Link::Receiver> receiver_;

  std::deque<Posted> sent_;
  std::list<Outgoing> sending_;
  std::size_t owed_answers_ = 0;  // For early payloads that have gone already.
  bool sent_close_ = false;
  bool has_news_for_peer_ = false;

  std::deque<Posted> arrived_;
  std::string_view unopened_;  // Of the first of those, once one of its envelopes has been opened.
  std::optional<Envelope> awaiting_room_;
  std::optional<MpiTransfer> receiving_;
  Message incoming_;
  bool received_close_ = false;
  bool chunk_arrived_ = false;
};

}  // namespace stagepipe

#include "link/socket_link.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include <sys/socket.h>

#include "base/queue.h"
#include "base/rush.h"
#include "link/envelope.h"
#include "link/receive_buffers.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

// Small messages that are ready together share one system call, up to about this size.
constexpr std::size_t batch_bytes = 16384;

// On the wire, each message is its envelope's 64-bit length, the envelope, and what is left of
// the payload.
class SocketLink final : public Link {
 public:
  explicit SocketLink(Descriptor socket)
      : socket_(std::move(socket)),
        writer_(std::async(std::launch::async, [this] { write_messages(); })) {}

  ~SocketLink() override {
    close();
    writer_.wait_for(2s);
    shutdown(socket_.get(), SHUT_RDWR);
  }

  void start(Receiver receiver) override {
    reader_ = std::jthread([this, receiver = std::move(receiver)] {
      while (read_message(receiver)) watch_for_rush();
      outgoing_.close();
      receiver.on_close();
    });
  }

  void send(Message message) override { outgoing_.push(std::move(message)); }

  void close() override {
    closed_.request_stop();
    outgoing_.close();
  }

 private:
  void write_messages() {
    bool connected = true;
    std::string batch;
    while (std::optional<Message> message = outgoing_.pop()) {
      watch_for_rush();
      const std::size_t start = batch.size();
      std::uint64_t length = 0;
      batch.resize(start + sizeof length);
      Envelope::seal(*message, batch);
      length = batch.size() - start - sizeof length;
      std::memcpy(&batch[start], &length, sizeof length);
      if (message->payload.empty() && batch.size() < batch_bytes && !outgoing_.is_empty()) continue;
      connected = connected && write(batch);
      batch.clear();
      if (batch.capacity() > 4 * batch_bytes) batch.shrink_to_fit();
      for (const Buffer& buffer : message->payload) connected = connected && write(buffer.text());
    }
    shutdown(socket_.get(), SHUT_RDWR);
  }

  bool read_message(const Receiver& receiver) {
    std::uint64_t length = 0;
    if (!read({reinterpret_cast<char*>(&length), sizeof length})) return false;
    std::string bytes(length, '\0');
    if (!read(bytes)) return false;
    std::string_view unopened = bytes;
    Envelope envelope = Envelope::open(unopened);

    Message message;
    for (bool again = false; !envelope.admit(receiver.receive_buffers.get(), message);
         again = true) {
      if (again)
        std::this_thread::sleep_for(1ms);  // It is the pool that is full, and that wakes nobody.
      receiver.receive_buffers->credit().wait_for_room(envelope.payload_bytes(),
                                                       closed_.get_token());
      if (closed_.stop_requested()) return false;
    }
    if (envelope.payload_follows()) {
      if (!skip(message.refused_bytes)) return false;
      for (const Buffer& buffer : message.payload) {
        if (!read(buffer.as<char>())) return false;
      }
    }
    receiver.on_message(std::move(message));
    return true;
  }

  bool write(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t done = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (done < 0 && errno != EINTR) return false;
      bytes.remove_prefix(std::max<ssize_t>(done, 0));
    }
    return true;
  }

  bool read(std::span<char> bytes) {
    while (!bytes.empty()) {
      std::size_t done = 0;
      if (unread_.empty() && bytes.size() >= read_ahead_.size()) {
        done = receive(bytes, MSG_WAITALL);
      } else {
        if (unread_.empty()) unread_ = {read_ahead_.data(), receive(read_ahead_, 0)};
        done = unread_.copy(bytes.data(), bytes.size());
        unread_.remove_prefix(done);
      }
      if (done == 0) return false;
      bytes = bytes.subspan(done);
    }
    return true;
  }

  // 0 if the connection has ended.
  std::size_t receive(std::span<char> room, int flags) {
    while (true) {
      const ssize_t done = recv(socket_.get(), room.data(), room.size(), flags);
      if (done >= 0 || errno != EINTR) return std::max<ssize_t>(done, 0);
    }
  }

  bool skip(std::uint64_t count) {
    std::vector<char> scratch(std::min<std::uint64_t>(count, 65536));
    while (count > 0) {
      const std::size_t part = std::min<std::uint64_t>(count, scratch.size());
      if (!read({scratch.data(), part})) return false;
      count -= part;
    }
    return true;
  }

  Descriptor socket_;
  Queue<Message> outgoing_;
  std::array<char, batch_bytes> read_ahead_{};
  std::string_view unread_;  // Of `read_ahead_`.
  std::stop_source closed_;
  std::future<void> writer_;
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<Link> make_socket_link(Descriptor socket) {
  return std::make_unique<SocketLink>(std::move(socket));
}

}  // namespace stagepipe

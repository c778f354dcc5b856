#include "link/memory_link.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

namespace stagepipe {
namespace {

// One direction. Whichever thread finds it idle delivers all that is waiting, with no lock held,
// so a callback may send in either direction.
class Mailbox {
 public:
  void start(Link::Receiver receiver) {
    std::unique_lock lock(mutex_);
    receiver_ = std::move(receiver);
    deliver(lock);
  }

  void put(Message message) {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    waiting_.push_back(std::move(message));
    deliver(lock);
  }

  void close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    deliver(lock);
  }

  void wait_until_idle() {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [&] { return !delivering_; });
  }

 private:
  void deliver(std::unique_lock<std::mutex>& lock) {
    if (delivering_ || !receiver_) return;
    delivering_ = true;
    const Link::Receiver& receiver = *receiver_;
    while (!waiting_.empty()) {
      Message message = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      receiver.on_message(std::move(message));
      lock.lock();
    }
    if (closed_) {
      lock.unlock();
      receiver.on_close();
      lock.lock();
      receiver_.reset();
    }
    delivering_ = false;
    idle_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable idle_;
  std::optional<Link::Receiver> receiver_;
  std::deque<Message> waiting_;
  bool delivering_ = false;
  bool closed_ = false;
};

class MemoryLink final : public Link {
 public:
  MemoryLink(std::shared_ptr<Mailbox> in, std::shared_ptr<Mailbox> out)
      : in_(std::move(in)), out_(std::move(out)) {}

  ~MemoryLink() override {
    close();
    in_->wait_until_idle();
  }

  void start(Receiver receiver) override { in_->start(std::move(receiver)); }
  void send(Message message) override { out_->put(std::move(message)); }

  void close() override {
    out_->close();
    in_->close();
  }

 private:
  std::shared_ptr<Mailbox> in_;
  std::shared_ptr<Mailbox> out_;
};

}  // namespace

std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> make_memory_link() {
  const auto one_way = std::make_shared<Mailbox>();
  const auto other_way = std::make_shared<Mailbox>();
  return {std::make_unique<MemoryLink>(one_way, other_way),
          std::make_unique<MemoryLink>(other_way, one_way)};
}

}  // namespace stagepipe

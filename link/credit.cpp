#include "link/credit.h"

#include <utility>

namespace stagepipe {

class Credit::Charge {
 public:
  Charge(std::shared_ptr<Credit> credit, std::size_t bytes)
      : credit_(std::move(credit)), bytes_(bytes) {
    const std::scoped_lock lock(credit_->mutex_);
    ++credit_->held_payloads_;
    credit_->held_bytes_ += bytes_;
  }

  ~Charge() {
    const std::scoped_lock lock(credit_->mutex_);
    --credit_->held_payloads_;
    credit_->held_bytes_ -= bytes_;
    credit_->released_.notify_all();
  }

  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

 private:
  std::shared_ptr<Credit> credit_;
  std::size_t bytes_;
};

void Credit::set_limits(const Limits& limits) {
  const std::scoped_lock lock(mutex_);
  limits_ = limits;
  released_.notify_all();
}

bool Credit::has_room_locked(std::size_t bytes) const {
  const bool is_small = bytes <= limits_.bytes / 64;
  constexpr std::size_t bytes_per_payload = 1024;
  return held_payloads_ < limits_.sure_payloads ||
         held_bytes_ + bytes + held_payloads_ * bytes_per_payload < limits_.free_bytes ||
         (held_payloads_ < limits_.payloads && (is_small || held_bytes_ + bytes <= limits_.bytes));
}

bool Credit::has_room(std::size_t bytes) const {
  const std::scoped_lock lock(mutex_);
  return has_room_locked(bytes);
}

bool Credit::holds_any() const {
  const std::scoped_lock lock(mutex_);
  return held_payloads_ > 0;
}

bool Credit::wait_for_room(std::size_t bytes, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  return has_room_locked(bytes) ||
         released_.wait(lock, stop, [&] { return has_room_locked(bytes); });
}

void Credit::charge(std::vector<Buffer>& payload) {
  // In this order, the bytes are back in their pool before the credit says so.
  struct Charged {
    std::shared_ptr<Charge> charge;
    Buffer buffer;
  };
  const auto charge = std::make_shared<Charge>(shared_from_this(), total_bytes(payload));
  for (Buffer& buffer : payload) {
    buffer = Buffer(std::make_shared<Charged>(charge, buffer), buffer.span());
  }
}

}  // namespace stagepipe

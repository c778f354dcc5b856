#pragma once

#include <condition_variable>
#include <cstddef>
#include <limits>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "tensor/buffer.h"

namespace stagepipe {

// Bounds how much one side of a link holds. A payload counts until its last buffer is dropped,
// wherever that happens. Thread-safe; make it with std::make_shared.
class Credit : public std::enable_shared_from_this<Credit> {
 public:
  struct Limits {
    std::size_t payloads = std::numeric_limits<std::size_t>::max();
    std::size_t bytes = std::numeric_limits<std::size_t>::max();
    std::size_t free_bytes = 0;  // While all that is held stays within this, neither limit applies.
    std::size_t sure_payloads = 1;  // Nor to this many, whatever their size.
  };

  void set_limits(const Limits& limits);

  // Always true while nothing is held, so that one large payload cannot wait for ever. One of
  // up to 1/64 of the byte limit ignores that limit, so a large one that is held does not stop it.
  [[nodiscard]] bool has_room(std::size_t bytes) const;
  [[nodiscard]] bool holds_any() const;

  // Blocks until `has_room(bytes)`. False if stopped first.
  bool wait_for_room(std::size_t bytes, const std::stop_token& stop);

  // Replaces each buffer by one with the same bytes that also holds the credit.
  void charge(std::vector<Buffer>& payload);

 private:
  class Charge;

  [[nodiscard]] bool has_room_locked(std::size_t bytes) const;

  mutable std::mutex mutex_;
  std::condition_variable_any released_;
  Limits limits_;
  std::size_t held_payloads_ = 0;
  std::size_t held_bytes_ = 0;
};

}  // namespace stagepipe

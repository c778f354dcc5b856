#include "link/receive_buffers.h"

#include <algorithm>
#include <numeric>

namespace stagepipe {

bool ReceiveBuffers::admit(std::span<const std::uint64_t> sizes, Message& message) const {
  const std::uint64_t total = std::reduce(sizes.begin(), sizes.end());
  if (!credit_->has_room(total)) return false;
  // Asked first: a payload released after a refusal must not make that refusal final.
  const bool worth_waiting = credit_->holds_any();
  if (worth_waiting && total > pool_->room_bytes()) return false;

  std::vector<Buffer> payload;
  for (const std::uint64_t size : sizes) {
    std::optional<Buffer> buffer = pool_->try_allocate(size);
    if (!buffer) {
      if (!worth_waiting) message.refused_bytes = std::max<std::uint64_t>(total, 1);
      return !worth_waiting;
    }
    payload.push_back(*std::move(buffer));
  }
  credit_->charge(payload);
  message.payload = std::move(payload);
  return true;
}

}  // namespace stagepipe

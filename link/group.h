#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "base/error.h"
#include "stagepipe/buffer.h"

namespace stagepipe {

// One member's place in a tensor group, for its compute thread. All members get the same frames in
// the same order. One that will not finish a frame says so, and so no other waits for it.
class Group {
 public:
  Group() = default;
  virtual ~Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  // Call it for every frame, also for one that is not computed.
  virtual void next_frame() = 0;
  // See Exchange. It also throws on `stop`.
  [[nodiscard]] virtual std::vector<Buffer> exchange(std::uint32_t meeting,
                                                     std::span<const std::byte> own,
                                                     const std::stop_token& stop) = 0;
  virtual void give_up(const Error& error) = 0;

  // Of this frame: why an exchange has failed, unless it was stopped; and the time spent in them.
  [[nodiscard]] virtual std::optional<Error> failure() const = 0;
  [[nodiscard]] virtual std::int64_t waited_nanoseconds() const = 0;
};

}  // namespace stagepipe

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "link/link.h"

namespace stagepipe {

// What a link between processes sends ahead of a message's payload, so that the receiver can make
// room for it. On the wire: the number of buffers, each one's size and the header's size, all as
// 64-bit numbers; the header; and then, if it is small, the payload itself.
struct Envelope {
  static constexpr std::uint64_t max_inline_bytes = 16384;

  // Appends one to `bytes`, and empties `message.payload` if that went with it.
  static void seal(Message& message, std::string& bytes);
  // Takes one off the front of `bytes`. Throws `failed` if it is damaged.
  [[nodiscard]] static Envelope open(std::string_view& bytes);

  [[nodiscard]] std::uint64_t payload_bytes() const;
  [[nodiscard]] bool payload_follows() const { return payload_bytes() > max_inline_bytes; }

  // `ReceiveBuffers::admit` for this envelope. On success, `message` also has the header, and the
  // payload if that was inline.
  [[nodiscard]] bool admit(const ReceiveBuffers* receive_buffers, Message& message);

  std::vector<std::uint64_t> sizes;
  std::string header;
  std::string inline_payload;
};

}  // namespace stagepipe

#include "link/envelope.h"

#include <cstring>
#include <numeric>

#include "base/error.h"
#include "link/receive_buffers.h"

namespace stagepipe {
namespace {

std::string_view take(std::string_view& bytes, std::uint64_t count) {
  if (count > bytes.size()) fail(ErrorKind::failed, "a message between ranks is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

std::uint64_t take_number(std::string_view& bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, take(bytes, sizeof number).data(), sizeof number);
  return number;
}

}  // namespace

void Envelope::seal(Message& message, std::string& bytes) {
  const auto append = [&](std::uint64_t number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  std::uint64_t total = 0;
  append(message.payload.size());
  for (const Buffer& buffer : message.payload) {
    append(buffer.size());
    total += buffer.size();
  }
  append(message.header.size());
  bytes += message.header;
  if (total <= max_inline_bytes) {
    for (const Buffer& buffer : message.payload) bytes += buffer.text();
    message.payload.clear();
  }
}

Envelope Envelope::open(std::string_view& bytes) {
  Envelope envelope;
  std::uint64_t total = 0;
  for (std::uint64_t left = take_number(bytes); left > 0; --left) {
    envelope.sizes.push_back(take_number(bytes));
    if (__builtin_add_overflow(total, envelope.sizes.back(), &total)) {
      fail(ErrorKind::failed, "a message between ranks claims an impossible size");
    }
  }
  const std::uint64_t header_bytes = take_number(bytes);
  envelope.header = take(bytes, header_bytes);
  if (total <= max_inline_bytes) envelope.inline_payload = take(bytes, total);
  return envelope;
}

std::uint64_t Envelope::payload_bytes() const { return std::reduce(sizes.begin(), sizes.end()); }

bool Envelope::admit(const ReceiveBuffers* receive_buffers, Message& message) {
  if (!sizes.empty()) {
    check_invariant(receive_buffers != nullptr);
    if (!receive_buffers->admit(sizes, message)) return false;
  }
  message.header = std::move(header);
  if (!payload_follows()) {
    std::string_view rest = inline_payload;
    for (const Buffer& buffer : message.payload) {
      take(rest, buffer.size()).copy(buffer.as<char>().data(), buffer.size());
    }
  }
  return true;
}

}  // namespace stagepipe

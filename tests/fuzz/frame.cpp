#include "link/frame.h"

#include "link/envelope.h"
#include "link/receive_buffers.h"

namespace stagepipe {
namespace {

void read_frame(std::string_view bytes) {
  static const ReceiveBuffers receive_buffers(
      std::make_shared<Pool>(Pool::Options{.limit_bytes = 1_MiB, .max_idle_bytes = 0}));
  Envelope envelope = Envelope::open(bytes);
  Message message;
  check_invariant(envelope.admit(&receive_buffers, message));
  const Frame frame = decode_frame(std::move(message), "rank 1");
  check_invariant(decode_frame(encode(frame), "rank 2").microbatch == frame.microbatch);
  if (frame.metadata.has_step())
    std::ignore = CorrelationId::from_saved(frame.metadata.step().sequence());
}

}  // namespace

}  // namespace stagepipe

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    stagepipe::read_frame({reinterpret_cast<const char*>(data), size});
  } catch (const stagepipe::Error&) {
    return 0;  // A clear error is a right answer.
  }
  return 0;
}

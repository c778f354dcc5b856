#include "link/frame.h"

#include "link/envelope.h"
#include "link/intake.h"

namespace stagepipe {
namespace {

void read_frame(std::string_view bytes) {
  static const Intake intake(
      std::make_shared<Pool>(Pool::Options{.limit_bytes = 1_MiB, .max_idle_bytes = 0}));
  Envelope envelope = Envelope::open(bytes);
  Message message;
  check_invariant(envelope.admit(&intake, message));
  const Frame frame = decode_frame(std::move(message), "rank 1");
  check_invariant(decode_frame(encode(frame), "rank 2").microbatch == frame.microbatch);
  if (frame.itinerary.has_step())
    std::ignore = CorrelationId::from_saved(frame.itinerary.step().sequence());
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

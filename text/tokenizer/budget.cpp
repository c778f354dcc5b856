#include "text/tokenizer/budget.h"

#include <ctime>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "text/tokenizer/bounds.h"

namespace stagepipe::tokenizing {
namespace {

std::chrono::nanoseconds coarse_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Budget::Budget(std::size_t text_bytes)
    : max_size_(growth_slack + max_growth * text_bytes),
      max_time_(time_slack + max_time_per_byte * text_bytes),
      tick_(coarse_time()) {
  if (text_bytes > max_text_bytes) {
    fail(ErrorKind::does_not_fit, "the text has {} bytes, and the tokenizer takes {} at most",
         text_bytes, max_text_bytes);
  }
}

// The thread's clock is a system call, so it is read only once in a tick of the coarse one.
void Budget::check_time() {
  const auto tick = coarse_time();
  if (std::exchange(tick_, tick) == tick) return;
  const std::chrono::nanoseconds now(thread_nanoseconds());
  if (!start_) start_ = now;
  if (now - *start_ > max_time_)
    fail(ErrorKind::does_not_fit, "the tokenizer takes too long on this text");
}

void Budget::refuse_size() const {
  fail(ErrorKind::does_not_fit, "the tokenizer makes this text longer than {}", max_size_);
}

}  // namespace stagepipe::tokenizing

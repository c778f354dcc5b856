#include "engine/result_room.h"

#include <algorithm>
#include <thread>

#include "base/byte_size.h"
#include "base/clock.h"
#include "base/error.h"

namespace stagepipe {
namespace {

// The system's buffer for a connection takes this much at once, however slow the client.
constexpr std::size_t max_unplaced_bytes = 16_KiB;
constexpr std::int64_t patience_ns = 2'000'000'000;

}  // namespace

void ResultRoom::place(Answer answer, bool may_refuse, OnResult then) {
  std::size_t bytes = 0;
  for (const NumberedValue& output : answer.outputs) bytes += output.value.bytes.size();
  if (bytes <= max_unplaced_bytes) {
    for (NumberedValue& output : answer.outputs)
      output.value.bytes = Buffer(std::string(output.value.bytes.text()));
    return then(std::move(answer));
  }
  if (move_to_pool(answer.outputs, bytes) || let_stay(answer.outputs) || !may_refuse)
    return then(std::move(answer));
  waiter_.post([this, bytes, answer = std::move(answer), then = std::move(then)]() mutable {
    while (!move_to_pool(answer.outputs, bytes) && !let_stay(answer.outputs)) {
      const std::int64_t since_ns = *staying_since_ns_;
      if (since_ns != 0 && steady_nanoseconds() - since_ns > patience_ns) {
        answer = {};
        return then(std::unexpected(
            Error(ErrorKind::overloaded,
                  fmt::format("other requests and their unread results leave no room for this "
                              "result of {}; try again later, or raise --max-queued-bytes",
                              format_bytes(bytes)))));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    then(std::move(answer));
  });
}

bool ResultRoom::move_to_pool(NumberedValues& outputs, std::size_t bytes) const {
  const std::size_t kept_bytes = pool_.options().limit_bytes / 8;
  if (bytes > kept_bytes / 8 && bytes + kept_bytes > pool_.room_bytes()) return false;
  NumberedValues moved = outputs;
  for (NumberedValue& output : moved) {
    const std::optional<Buffer> copy = pool_.try_allocate(output.value.bytes.size());
    if (!copy) return false;
    std::ranges::copy(output.value.bytes.span(), copy->data());
    output.value.bytes = *copy;
  }
  outputs = std::move(moved);
  return true;
}

bool ResultRoom::let_stay(NumberedValues& outputs) const {
  if (std::int64_t none = 0;
      !staying_since_ns_->compare_exchange_strong(none, steady_nanoseconds()))
    return false;
  const std::shared_ptr<void> owner(new NumberedValues(outputs),
                                    [since_ns = staying_since_ns_](NumberedValues* kept) {
                                      delete kept;
                                      *since_ns = 0;
                                    });
  for (NumberedValue& output : outputs)
    output.value.bytes = Buffer(owner, output.value.bytes.span());
  return true;
}

}  // namespace stagepipe

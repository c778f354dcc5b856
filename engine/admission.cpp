#include "engine/admission.h"

#include <algorithm>

#include "base/clock.h"

namespace stagepipe {
namespace {

void add_to(TimedCount& timed, std::int64_t nanoseconds) {
  ++timed.count;
  timed.nanoseconds += nanoseconds;
}

void add_to(Histogram& histogram, std::int64_t nanoseconds) {
  ++histogram.counts.at(std::ranges::lower_bound(Histogram::bounds, to_seconds(nanoseconds)) -
                        Histogram::bounds.begin());
  add_to(histogram.total, nanoseconds);
}

// Its place in Statistics::reasons.
std::size_t reason_for(ErrorKind kind) {
  using enum ErrorKind;
  if (kind == cancelled) return 1;
  if (is_transient(kind)) return 0;
  return kind == node_failed || kind == timed_out || kind == failed ? 2 : 3;
}

}  // namespace

Admission::Ticket Admission::open() {
  const std::scoped_lock lock(mutex_);
  ++open_count_;
  return {this, [](Admission* self) {
            const std::scoped_lock closing(self->mutex_);
            if (--self->open_count_ == 0) self->idle_.notify_all();
          }};
}

void Admission::wait_until_none_is_open() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return open_count_ == 0; });
}

bool Admission::is_any_open() const {
  const std::scoped_lock lock(mutex_);
  return open_count_ > 0;
}

std::optional<Error> Admission::refusal() const {
  return pipeline_.why_refused().or_else(
      [&] { return pipeline_.workload().kind == ModelKind::stateful ? std::nullopt : why_full(); });
}

std::optional<Error> Admission::why_full() const {
  const std::size_t count = waiting();
  if (count < max_waiting_) return std::nullopt;
  return Error(ErrorKind::overloaded,
               fmt::format("the queue is full, with {} requests waiting (--max-queued-requests); "
                           "try again later",
                           count));
}

void Admission::count_success(const Call& call, std::size_t rows, const Timing& timing) {
  const std::int64_t total_ns = age_ns(call);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::scoped_lock lock(mutex_);
  statistics_.last_inference_ms = std::chrono::floor<std::chrono::milliseconds>(now).count();
  statistics_.rows += rows;
  add_to(statistics_.success, total_ns);
  add_to(statistics_.input, timing.input_ns);
  add_to(statistics_.queue, timing.queue_ns);
  add_to(statistics_.compute, timing.compute_ns);
  add_to(statistics_.output,
         std::max(total_ns - timing.input_ns - timing.queue_ns - timing.compute_ns, 0L));
}

void Admission::count_failure(const Call& call, const Error& error) {
  const std::scoped_lock lock(mutex_);
  ++statistics_.failures.at(reason_for(error.kind()));
  add_to(statistics_.fail, age_ns(call));
}

void Admission::count_token(const Call& call, bool is_first) {
  const std::scoped_lock lock(mutex_);
  ++statistics_.generated_tokens;
  if (is_first) add_to(statistics_.first_token, age_ns(call));
}

Statistics Admission::statistics() const {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

}  // namespace stagepipe

#include "engine/statistics.h"

#include <algorithm>
#include <chrono>

#include "base/clock.h"
#include "base/json.h"

namespace stagepipe {
namespace {

void add_to(Activity::TimedCount& timed, std::int64_t nanoseconds) {
  ++timed.count;
  timed.nanoseconds += nanoseconds;
}

std::string timed_count_json(const Activity::TimedCount& timed) {
  return fmt::format(R"({{"count":{},"ns":{}}})", timed.count, timed.nanoseconds);
}

std::size_t reason_for(ErrorKind kind, bool client_left) {
  if (client_left) return 1;
  if (kind == ErrorKind::unavailable) return 0;
  return kind == ErrorKind::node_failed || kind == ErrorKind::timed_out || kind == ErrorKind::failed
             ? 2
             : 3;
}

}  // namespace

void Statistics::Histogram::add(std::int64_t nanoseconds) {
  ++counts.at(std::ranges::lower_bound(bounds, to_seconds(nanoseconds)) - bounds.begin());
  add_to(total, nanoseconds);
}

void Statistics::add_success(std::size_t rows, const Timing& timing) {
  const std::scoped_lock lock(mutex_);
  counts_.last_inference_ms = std::chrono::duration_cast<std::chrono::milliseconds>(
                                  std::chrono::system_clock::now().time_since_epoch())
                                  .count();
  counts_.rows += rows;
  counts_.success.add(timing.total_ns);
  counts_.queue.add(timing.queue_ns);
  add_to(counts_.input, timing.input_ns);
  add_to(counts_.compute, timing.compute_ns);
  add_to(counts_.output, timing.output_ns);
}

void Statistics::add_failure(const Error& error, bool client_left, std::int64_t nanoseconds) {
  const std::scoped_lock lock(mutex_);
  ++counts_.failures.at(reason_for(error.kind(), client_left));
  add_to(counts_.fail, nanoseconds);
}

void Statistics::add_first_token(std::int64_t nanoseconds) {
  const std::scoped_lock lock(mutex_);
  counts_.first_token.add(nanoseconds);
}

void Statistics::add_token() {
  const std::scoped_lock lock(mutex_);
  ++counts_.generated_tokens;
}

Statistics::Counts Statistics::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::string statistics_json(const std::string& model, const Statistics::Counts& counts,
                            const Activity& activity) {
  const std::string batches = json_join(activity.executions_by_rows(), [](const auto& entry) {
    return fmt::format(
        R"({{"batch_size":{0},"compute_input":{1},"compute_infer":{2},"compute_output":{1}}})",
        entry.first, timed_count_json({entry.second.count, 0}), timed_count_json(entry.second));
  });
  return fmt::format(
      R"({{"model_stats":[{{"name":{0},"version":"1","last_inference":{1},"inference_count":{2},)"
      R"("execution_count":{3},"inference_stats":{{"success":{4},"fail":{5},"queue":{6},)"
      R"("compute_input":{7},"compute_infer":{8},"compute_output":{9},"cache_hit":{10},)"
      R"("cache_miss":{10}}},"batch_stats":{11}}}]}})",
      json_string(model), counts.last_inference_ms, counts.rows, activity.executions().count,
      timed_count_json(counts.success.total), timed_count_json(counts.fail),
      timed_count_json(counts.queue.total), timed_count_json(counts.input),
      timed_count_json(counts.compute), timed_count_json(counts.output), timed_count_json({}),
      batches);
}

}  // namespace stagepipe

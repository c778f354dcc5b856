#include "engine/bench/closed_loop.h"

#include <random>

#include "base/clock.h"

namespace stagepipe {
namespace {

class ClosedLoop {
 public:
  ClosedLoop(Engine& engine, std::vector<NamedValues> samples, std::size_t clients,
             std::size_t repeats, double seconds, std::size_t min_answers)
      : engine_(engine),
        clients_(clients),
        repeats_(repeats),
        nanoseconds_(to_nanoseconds(seconds)),
        min_answers_(min_answers),
        samples_(std::move(samples)) {}

  LoadResult run(const std::stop_token& stop) && {
    const std::stop_callback interrupt(stop,
                                       [&] { fail_with({ErrorKind::failed, "interrupted"}); });
    std::unique_lock lock(mutex_);
    top_up(lock);
    ended_.wait(lock, [&] { return in_flight_ + submitting_ == 0; });
    if (error_) throw Error(*error_);
    std::ranges::sort(result_.latency_seconds);
    return std::move(result_);
  }

 private:
  void fail_with(const Error& error) {
    const std::scoped_lock lock(mutex_);
    if (!error_) error_ = error;
  }

  void top_up(std::unique_lock<std::mutex>& lock) {
    const std::size_t wanted = clients_ > 0 ? clients_ : engine_.parts().pipeline.capacity();
    while (in_flight_ < wanted && !error_ && result_.requests_per_second.size() < repeats_) {
      ++in_flight_;
      const NamedValues& inputs = samples_[sent_++ % samples_.size()];
      ++submitting_;
      lock.unlock();
      // Taking an answer costs less than handing it to another thread.
      engine_.infer(
          inputs, {.executor = [](auto task) { task(); }, .borrows_outputs = true},
          [this, start_ns = steady_nanoseconds()](const auto& result) { take(result, start_ns); });
      lock.lock();
      --submitting_;
    }
    if (in_flight_ + submitting_ == 0) ended_.notify_all();
  }

  void take(const std::expected<NamedValues, Error>& result, std::int64_t start_ns) {
    if (!result) fail_with(result.error());
    const std::int64_t now_ns = steady_nanoseconds();
    std::unique_lock lock(mutex_);
    // The first answers only show the pipeline filling.
    if (++answered_ <= in_flight_) {
      repeat_start_ns_ = now_ns;
    } else if (result_.requests_per_second.size() < repeats_) {
      note(now_ns, to_seconds(now_ns - start_ns));
    }
    --in_flight_;
    top_up(lock);
  }

  void note(std::int64_t now_ns, double latency) {
    constexpr std::size_t max_latencies = 1'000'000;
    std::vector<double>& latencies = result_.latency_seconds;
    if (latencies.size() < max_latencies) {
      latencies.push_back(latency);
    } else if (const std::size_t place = random_() % answered_; place < max_latencies) {
      latencies[place] = latency;
    }
    if (++in_repeat_ < min_answers_ || now_ns - repeat_start_ns_ < nanoseconds_) return;
    result_.requests_per_second.push_back(static_cast<double>(std::exchange(in_repeat_, 0)) /
                                          to_seconds(now_ns - repeat_start_ns_));
    repeat_start_ns_ = now_ns;
  }

  Engine& engine_;
  std::size_t clients_;
  std::size_t repeats_;
  std::int64_t nanoseconds_;
  std::size_t min_answers_;
  std::vector<NamedValues> samples_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::size_t in_flight_ = 0;
  std::size_t submitting_ = 0;
  std::size_t sent_ = 0;
  std::size_t answered_ = 0;
  std::size_t in_repeat_ = 0;
  std::int64_t repeat_start_ns_ = 0;
  std::mt19937_64 random_;
  std::optional<Error> error_;
  LoadResult result_;
};

}  // namespace

LoadResult run_closed_loop(Engine& engine, const std::vector<NamedValues>& samples,
                           std::size_t clients, std::size_t repeats, double seconds,
                           std::size_t min_answers, const std::stop_token& stop) {
  return ClosedLoop(engine, samples, clients, repeats, seconds, min_answers).run(stop);
}

}  // namespace stagepipe

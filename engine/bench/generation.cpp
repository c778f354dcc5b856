#include "engine/bench/generation.h"

#include <algorithm>
#include <ranges>

#include "base/clock.h"
#include "base/printable.h"
#include "engine/batch/generations.h"
#include "engine/bench/percentile.h"

namespace stagepipe {
namespace {

struct Rate {
  double tokens = 0;
  double seconds = 0;

  void add(std::size_t count, std::int64_t nanoseconds) {
    tokens += static_cast<double>(count);
    seconds += to_seconds(nanoseconds);
  }
  [[nodiscard]] double per_second() const { return seconds > 0 ? tokens / seconds : 0; }
};

Generation make_prompt(const Workload& workload, const BenchOptions& options,
                       const std::vector<NamedValues>& samples, std::size_t number) {
  const std::uint32_t context = workload.capacity.max_context;
  Generation prompt =
      random_prompt(workload, options.prompt_tokens.value_or(std::min(128U, context / 2)),
                    options.new_tokens.value_or(48), number);
  if (!samples.empty()) {
    const NamedValues& sample = samples[number % samples.size()];
    const std::string name =
        prompt.tokens.empty() ? "input_features" : workload.decoding.decoder.config.tokens;
    const auto ids = std::ranges::find(sample, name, &NamedValue::name);
    if (ids == sample.end())
      fail(ErrorKind::invalid, "--input: each request needs {}", quote(name));
    if (prompt.tokens.empty())
      prompt.features = ids->value;
    else
      prompt.tokens = to_doubles(ids->value) | std::ranges::to<Tokens>();
  }
  if (!workload.decoding.decoder.encoder &&
      prompt.tokens.size() + options.new_tokens.value_or(1) > context) {
    fail(ErrorKind::invalid,
         "a prompt of {} tokens and {} new ones are past a context of {}; ask for fewer, or raise "
         "--max-context",
         prompt.tokens.size(), options.new_tokens.value_or(1), context);
  }
  return prompt;
}

}  // namespace

proto::Benchmark::Run measure_generation(Engine& engine, const BenchOptions& options,
                                         const std::vector<NamedValues>& samples,
                                         std::uint32_t streams, const std::stop_token& stop) {
  Rate reading;
  Rate writing;
  std::vector<double> firsts;
  std::vector<double> gaps;
  std::vector<double> latencies;
  std::size_t number = 0;
  // A job reads until its last first token, and from then on only writes.
  const auto run_job = [&](Rate& whole) {
    std::size_t read = 0;
    std::int64_t all_read_ns = 0;
    std::vector<std::int64_t> times;
    const auto prompt = [&](std::size_t /*index*/) {
      Generation next = make_prompt(engine.parts().pipeline.workload(), options, samples, number++);
      const auto& encoder = engine.parts().pipeline.workload().decoding.decoder.encoder;
      read += encoder ? encoder->max_length(next.tokens.size()) : next.tokens.size();
      return next;
    };
    const auto take = [&](std::size_t /*index*/, const std::expected<Generated, Error>& result) {
      if (!result) throw Error(result.error());
      firsts.push_back(to_seconds(result->token_ns.front() - result->began_ns));
      latencies.push_back(to_seconds(result->token_ns.back() - result->began_ns));
      for (const auto [one, next] : result->token_ns | std::views::pairwise)
        gaps.push_back(to_seconds(next - one));
      all_read_ns = std::max(all_read_ns, result->token_ns.front());
      times.append_range(result->token_ns);
    };
    const std::int64_t start_ns = steady_nanoseconds();
    run_generations(engine, {streams, streams, prompt, take}, {}, stop);
    const std::int64_t end_ns = std::ranges::max(times);
    reading.add(read, all_read_ns - start_ns);
    writing.add(std::ranges::count_if(times, [&](std::int64_t time) { return time > all_read_ns; }),
                end_ns - all_read_ns);
    whole.add(times.size(), end_ns - start_ns);
  };

  proto::Benchmark::Run run;
  while (std::cmp_less(run.repeat_items_per_second_size(), options.repeats)) {
    Rate whole;
    while (whole.seconds < options.seconds / options.repeats) run_job(whole);
    run.add_repeat_items_per_second(whole.per_second());
  }
  std::vector rates(run.repeat_items_per_second().begin(), run.repeat_items_per_second().end());
  for (std::vector<double>* figures : {&rates, &firsts, &gaps, &latencies})
    std::ranges::sort(*figures);
  run.set_items_per_second(percentile(rates, 0.5));
  run.set_clients(streams);
  run.set_streams(streams);
  run.set_prompt_tokens_per_second(reading.per_second());
  run.set_new_tokens_per_second(writing.per_second());
  run.set_first_token_p50_seconds(percentile(firsts, 0.5));
  run.set_first_token_p99_seconds(percentile(firsts, 0.99));
  run.set_token_gap_p99_seconds(percentile(gaps, 0.99));
  run.set_latency_p50_seconds(percentile(latencies, 0.5));
  run.set_latency_p99_seconds(percentile(latencies, 0.99));
  if (streams == 1) run.set_latency_alone_seconds(run.latency_p50_seconds());
  return run;
}

}  // namespace stagepipe

#include "engine/bench/measure.h"

#include "base/clock.h"
#include "engine/bench/closed_loop.h"
#include "engine/bench/generation.h"
#include "engine/bench/percentile.h"
#include "graph/random_inputs.h"

namespace stagepipe {
namespace {

bool shares_cores(const std::vector<proto::Host>& hosts, const proto::Plan& plan) {
  std::map<std::string, std::set<std::uint32_t>> cores;
  std::map<std::string, std::uint32_t> threads;
  for (const auto& [host, stage] : std::views::zip(hosts, plan.stages())) {
    cores[host.name()].insert(host.cores().begin(), host.cores().end());
    threads[host.name()] += stage.node_count() > 0 ? stage.threads() : 0;
  }
  return std::ranges::any_of(hosts, [&](const proto::Host& host) {
    return threads[host.name()] > cores[host.name()].size() ||
           (host.has_cpu_limit() && threads[host.name()] > host.cpu_limit().amount());
  });
}

// Over the stretch in which the pipeline was full.
std::vector<double> busy_shares(const std::vector<TraceSpan>& spans, std::size_t rank_count) {
  std::vector<double> shares(rank_count);
  const std::int64_t begin = spans.front().returned_ns;
  const std::int64_t end =
      std::ranges::max_element(spans, {}, &TraceSpan::dispatched_ns)->dispatched_ns;
  for (const TraceSpan& span : spans) {
    for (const TraceSpan::Visit& visit : span.visits) {
      const std::int64_t busy =
          std::min(visit.finished_ns, end) - std::max(visit.started_ns, begin);
      if (busy > 0 && visit.rank < rank_count)
        shares[visit.rank] += to_seconds(busy) / to_seconds(end - begin);
    }
  }
  return shares;
}

std::string name_bottleneck(const std::vector<double>& shares, const std::vector<TraceSpan>& spans,
                            bool has_few_clients) {
  const auto busiest = std::ranges::max_element(shares);
  if (*busiest >= 0.85) return fmt::format("computing on rank {}", busiest - shares.begin());
  if (has_few_clients) return "too few clients";
  std::map<std::uint32_t, std::int64_t> sending;
  for (const TraceSpan& span : spans) {
    for (std::size_t i = 0; i < span.visits.size(); ++i) {
      sending[span.visits[i].rank] +=
          (i + 1 < span.visits.size() ? span.visits[i + 1].arrived_ns : span.returned_ns) -
          span.visits[i].finished_ns;
    }
  }
  const auto slowest =
      std::ranges::max_element(sending, {}, [](const auto& entry) { return entry.second; });
  const double mean_seconds = to_seconds(slowest->second) / static_cast<double>(spans.size());
  if (mean_seconds > 0.002) return fmt::format("the link from rank {}", slowest->first);
  const double seconds = to_seconds(spans.back().returned_ns - spans.front().returned_ns);
  if (*busiest * seconds / static_cast<double>(spans.size()) < 0.002)
    return "handing over frames: the stages are very short";
  return fmt::format("stages wait for each other; rank {} is the busiest",
                     busiest - shares.begin());
}

void describe_ranks(const Pipeline& pipeline, const std::vector<TraceSpan>& spans,
                    proto::Benchmark::Run& run, const std::stop_token& stop) {
  const proto::Plan plan = pipeline.plan();
  run.set_ranks(plan.stages_size());
  run.set_predicted_items_per_second(plan.requests_per_second());
  for (const proto::Plan::Stage& stage : plan.stages()) {
    run.set_threads(std::max(run.threads(), stage.threads()));
    run.set_replicas(std::max<std::uint32_t>(run.replicas(), stage.replica() + 1));
  }
  const proto::Report report = pipeline.ranks()->report();
  for (const proto::RankReport& rank : report.ranks())
    run.add_rank_peak_rss_bytes(rank.peak_rss_bytes());
  run.set_peak_rss_bytes(std::ranges::max(run.rank_peak_rss_bytes()));
  const std::vector<double> shares = busy_shares(spans, run.ranks());
  run.mutable_busy_shares()->Assign(shares.begin(), shares.end());
  run.set_bottleneck(name_bottleneck(shares, spans, run.clients() <= run.ranks()));
  run.set_shares_cores(shares_cores(pipeline.ranks()->wait_for_hosts(stop), plan));
}

proto::Benchmark::Run measure_requests(Engine& engine, const BenchOptions& options,
                                       std::vector<NamedValues> inputs,
                                       const std::stop_token& stop) {
  const Pipeline& pipeline = engine.parts().pipeline;
  const Workload& workload = pipeline.workload();
  const auto pool = std::make_shared<Pool>();
  for (std::uint64_t seed = 0, count = inputs.empty() ? 4 : 0; seed < count; ++seed)
    inputs.push_back(random_inputs(pipeline.signature(), workload.request_shapes, seed, *pool));
  double rows = 0;
  for (const NamedValues& each : inputs) {
    const Shape& shape =
        workload.max_batch > 0 && !each.empty() ? each.front().value.shape : Shape();
    rows +=
        static_cast<double>(shape.empty() ? 1 : shape.front()) / static_cast<double>(inputs.size());
  }

  const double seconds = options.seconds / options.repeats;
  const auto load = [&](std::size_t clients, std::size_t repeats, double time,
                        std::size_t answers) {
    return run_closed_loop(engine, inputs, clients, repeats, time, answers, stop);
  };
  std::ignore = load(options.clients, 1, std::min(seconds, 1.0), 1);  // Warms up.
  const std::uint64_t warmed = pipeline.activity().executions().count;
  LoadResult full = load(options.clients, options.repeats, seconds, pipeline.plan().stages_size());
  const std::vector<TraceSpan> spans =
      pipeline.activity().latest(pipeline.activity().executions().count - warmed);
  const LoadResult alone = load(1, 1, std::min(seconds, 1.0), 3);

  proto::Benchmark::Run run;
  for (const double rate : full.requests_per_second) run.add_repeat_items_per_second(rate * rows);
  std::ranges::sort(full.requests_per_second);
  run.set_items_per_second(percentile(full.requests_per_second, 0.5) * rows);
  run.set_latency_p50_seconds(percentile(full.latency_seconds, 0.5));
  run.set_latency_p99_seconds(percentile(full.latency_seconds, 0.99));
  run.set_latency_alone_seconds(percentile(alone.latency_seconds, 0.5));
  run.set_clients(
      static_cast<std::uint32_t>(options.clients > 0 ? options.clients : pipeline.capacity()));
  describe_ranks(pipeline, spans, run, stop);
  return run;
}

}  // namespace

std::vector<proto::Benchmark::Run> measure(Engine& engine, const BenchOptions& options,
                                           const std::stop_token& stop) {
  const Pipeline& pipeline = engine.parts().pipeline;
  std::vector<NamedValues> samples = options.read_samples(pipeline.signature());
  if (pipeline.workload().kind != ModelKind::decoder)
    return {measure_requests(engine, options, std::move(samples), stop)};

  std::vector<proto::Benchmark::Run> runs;
  for (const std::uint32_t streams : options.stream_counts) {
    const std::uint64_t before = pipeline.activity().executions().count;
    proto::Benchmark::Run& run =
        runs.emplace_back(measure_generation(engine, options, samples, streams, stop));
    describe_ranks(pipeline,
                   pipeline.activity().latest(pipeline.activity().executions().count - before), run,
                   stop);
  }
  return runs;
}

}  // namespace stagepipe

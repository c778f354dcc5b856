#include "cli/bench/measure.h"

#include "engine/closed_loop.h"
#include "base/clock.h"

namespace stagepipe {
namespace {

double percentile(const std::vector<double>& sorted, double share) {
  return sorted[static_cast<std::size_t>(
      std::lround(share * static_cast<double>(sorted.size() - 1)))];
}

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
std::vector<double> busy_shares(const std::vector<Passage>& passages, std::size_t rank_count) {
  std::vector<double> shares(rank_count);
  const std::int64_t begin = passages.front().returned_ns;
  const std::int64_t end =
      std::ranges::max_element(passages, {}, &Passage::dispatched_ns)->dispatched_ns;
  for (const Passage& passage : passages) {
    for (const Passage::Visit& visit : passage.visits) {
      const std::int64_t busy =
          std::min(visit.finished_ns, end) - std::max(visit.started_ns, begin);
      if (busy > 0 && visit.rank < rank_count)
        shares[visit.rank] += to_seconds(busy) / to_seconds(end - begin);
    }
  }
  return shares;
}

std::string name_bottleneck(const std::vector<double>& shares, const std::vector<Passage>& passages,
                            bool has_few_clients) {
  const auto busiest = std::ranges::max_element(shares);
  if (*busiest >= 0.85) return fmt::format("computing on rank {}", busiest - shares.begin());
  if (has_few_clients) return "too few clients";
  std::map<std::uint32_t, std::int64_t> sending;
  for (const Passage& passage : passages) {
    for (std::size_t i = 0; i < passage.visits.size(); ++i) {
      sending[passage.visits[i].rank] +=
          (i + 1 < passage.visits.size() ? passage.visits[i + 1].arrived_ns : passage.returned_ns) -
          passage.visits[i].finished_ns;
    }
  }
  const auto slowest =
      std::ranges::max_element(sending, {}, [](const auto& entry) { return entry.second; });
  const double mean_seconds = to_seconds(slowest->second) / static_cast<double>(passages.size());
  return mean_seconds > 0.002 ? fmt::format("the link from rank {}", slowest->first)
                              : "handing over frames: the stages are very short";
}

}  // namespace

proto::Benchmark::Run measure(Pipeline& pipeline, const BenchCommand& command,
                              const std::stop_token& stop) {
  const proto::Plan plan = pipeline.plan();
  const auto rank_count = static_cast<std::uint32_t>(plan.stages_size());
  const double seconds = command.seconds / command.repeats;
  std::ignore =
      run_closed_loop(pipeline, command.clients, 1, std::min(seconds, 1.0), 1, stop);  // Warms up.
  const std::uint64_t warmed = pipeline.activity().executions().count;
  LoadResult full =
      run_closed_loop(pipeline, command.clients, command.repeats, seconds, rank_count, stop);
  const std::vector<Passage> passages =
      pipeline.activity().latest(pipeline.activity().executions().count - warmed);
  const LoadResult alone = run_closed_loop(pipeline, 1, 1, std::min(seconds, 1.0), 3, stop);

  proto::Benchmark::Run run;
  const Workload& workload = pipeline.workload();
  const bool has_rows = workload.max_batch > 0;
  const double rows =
      has_rows ? static_cast<double>(workload.request_shapes.begin()->second.front()) : 1;
  for (const double rate : full.requests_per_second) run.add_repeat_items_per_second(rate * rows);
  std::ranges::sort(full.requests_per_second);
  run.set_items_per_second(percentile(full.requests_per_second, 0.5) * rows);
  run.set_predicted_items_per_second(plan.requests_per_second());
  run.set_latency_p50_seconds(percentile(full.latency_seconds, 0.5));
  run.set_latency_p99_seconds(percentile(full.latency_seconds, 0.99));
  run.set_latency_alone_seconds(percentile(alone.latency_seconds, 0.5));
  run.set_ranks(rank_count);
  run.set_clients(
      static_cast<std::uint32_t>(command.clients > 0 ? command.clients : pipeline.capacity()));
  for (const proto::Plan::Stage& stage : plan.stages()) {
    run.set_threads(std::max(run.threads(), stage.threads()));
    run.set_replicas(std::max<std::uint32_t>(run.replicas(), stage.replica() + 1));
  }
  const proto::Report report = pipeline.ranks()->report();
  for (const proto::RankReport& rank : report.ranks())
    run.add_rank_peak_rss_bytes(rank.peak_rss_bytes());
  run.set_peak_rss_bytes(std::ranges::max(run.rank_peak_rss_bytes()));
  const std::vector<double> shares = busy_shares(passages, rank_count);
  run.mutable_busy_shares()->Assign(shares.begin(), shares.end());
  run.set_bottleneck(name_bottleneck(shares, passages, run.clients() <= rank_count));
  run.set_shares_cores(shares_cores(pipeline.ranks()->wait_for_hosts(stop), plan));
  return run;
}

}  // namespace stagepipe

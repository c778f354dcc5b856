#include "engine/bench/sweep.h"

#include <spdlog/spdlog.h>

#include "engine/bench/measure.h"

namespace stagepipe {
namespace {

// Settings for each rank apply to the first ranks of a smaller run.
EngineOptions options_for(EngineOptions options, std::uint32_t rank_count) {
  options.rank_count = rank_count;
  options.max_queued_requests = std::numeric_limits<std::size_t>::max();
  ResourceChoices& resources = options.plan().resources;
  const auto keep_first = [&](auto&... lists) {
    (lists.resize(std::min<std::size_t>(lists.size(), rank_count)), ...);
  };
  keep_first(resources.budget_bytes, resources.cluster, resources.devices,
             resources.device_budget_bytes);
  if (!resources.has_devices()) resources.device_budget_bytes.clear();
  options.plan().cuts.replicas = std::min(options.plan().cuts.replicas, rank_count);
  if (options.plan().cuts.cut_after.size() >= rank_count) options.plan().cuts.cut_after.clear();
  if (std::optional<proto::Plan>& saved = options.plan().cuts.saved;
      saved && std::cmp_greater(saved->stages_size(), rank_count)) {
    saved.reset();
    for (RankChoices& stage : resources.saved) stage = {.device = stage.device};
  }
  return options;
}

}  // namespace

// The most ranks go first, and settle the threads: were fewer given more cores each, nothing would
// scale.
proto::Benchmark sweep_ranks(EngineOptions chosen, BenchOptions options,
                             const std::stop_token& drain, const std::stop_token& give_up) {
  proto::Benchmark benchmark;
  std::ranges::sort(options.rank_counts, std::greater());
  for (const std::uint32_t rank_count : options.rank_counts) {
    Engine engine(std::make_unique<Engine::Parts>(options_for(chosen, rank_count), drain));
    try {
      engine.start(drain);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::does_not_fit || benchmark.runs().empty()) throw;
      spdlog::warn("the model does not fit on {}", count_of(rank_count, "rank"));
      benchmark.add_ranks_that_do_not_fit(rank_count);
      continue;
    }
    const std::stop_callback fail_the_rest(give_up, [&] { engine.drain(give_up); });
    const std::vector<proto::Benchmark::Run> runs = measure(engine, options, drain);
    benchmark.mutable_runs()->Add(runs.begin(), runs.end());
    const proto::Benchmark::Run& run = runs.front();
    benchmark.set_model(engine.parts().pipeline.plan().model());
    if (run.shares_cores())
      spdlog::warn("{} share cores, so this does not show how the model scales",
                   count_of(rank_count, "rank"));
    ResourceChoices& resources = chosen.plan().resources;
    if (!resources.threads && resources.cluster.empty()) resources.threads = run.threads();
  }
  std::ranges::sort(*benchmark.mutable_runs(), {}, [](const proto::Benchmark::Run& run) {
    return std::pair(run.streams(), run.ranks());
  });
  for (proto::Benchmark::Run& run : *benchmark.mutable_runs()) {
    const proto::Benchmark::Run& base =
        *std::ranges::find(benchmark.runs(), run.streams(), &proto::Benchmark::Run::streams);
    run.set_speedup(run.items_per_second() / base.items_per_second());
    run.set_efficiency(run.speedup() * base.ranks() / run.ranks());
  }
  return benchmark;
}

}  // namespace stagepipe

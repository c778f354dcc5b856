#include <spdlog/spdlog.h>

#include "base/atomic_file.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "engine/bench/measure.h"
#include "cli/bench_results.h"
#include "cli/commands/commands.h"
#include "store/files/destinations.h"
#include "engine/launch.h"

namespace stagepipe {
namespace {

// Settings for each rank apply to the first ranks of a smaller run.
Pipeline::Options options_for(Pipeline::Options options, std::uint32_t rank_count) {
  ResourceChoices& resources = options.plan.resources;
  const auto keep_first = [&](auto&... lists) {
    (lists.resize(std::min<std::size_t>(lists.size(), rank_count)), ...);
  };
  keep_first(resources.budget_bytes, resources.cluster, resources.devices,
             resources.device_budget_bytes);
  if (!resources.has_devices()) resources.device_budget_bytes.clear();
  options.plan.cuts.replicas = std::min(options.plan.cuts.replicas, rank_count);
  if (options.plan.cuts.cut_after.size() >= rank_count) options.plan.cuts.cut_after.clear();
  if (options.plan.cuts.saved &&
      std::cmp_greater(options.plan.cuts.saved->stages_size(), rank_count)) {
    options.plan.cuts.saved.reset();
    for (RankChoices& stage : resources.saved) stage = {.device = stage.device};
  }
  check_choices(resources, rank_count);
  return options;
}

// The most ranks go first, and settle the threads: were fewer given more cores each, nothing would
// scale.
proto::Benchmark sweep(BenchCommand& command, Interrupts& interrupts) {
  proto::Benchmark benchmark;
  std::ranges::sort(command.rank_counts, std::greater());
  for (const std::uint32_t rank_count : command.rank_counts) {
    LaunchedJob job(launch_options(rank_count, command.hostfile));
    Pipeline pipeline(job, options_for(command.pipeline, rank_count), [] {});
    try {
      pipeline.start(interrupts.drain());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::does_not_fit || benchmark.runs().empty()) throw;
      spdlog::warn("the model does not fit on {}", count_of(rank_count, "rank"));
      benchmark.add_ranks_that_do_not_fit(rank_count);
      continue;
    }
    const std::stop_callback give_up(interrupts.give_up(),
                                     [&] { pipeline.drain(interrupts.give_up()); });
    const std::vector<proto::Benchmark::Run> runs = measure(pipeline, command, interrupts.drain());
    benchmark.mutable_runs()->Add(runs.begin(), runs.end());
    const proto::Benchmark::Run& run = runs.front();
    benchmark.set_model(pipeline.plan().model());
    if (run.shares_cores())
      spdlog::warn("{} share cores, so this does not show how the model scales",
                   count_of(rank_count, "rank"));
    ResourceChoices& resources = command.pipeline.plan.resources;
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

}  // namespace

int execute(BenchCommand command) {
  if (mpi_launch())
    fail(ErrorKind::invalid,
         "bench starts its own ranks; leave out mpirun, and use --ranks and --hostfile");
  if (std::error_code missing; std::filesystem::is_regular_file(command.svg, missing) &&
                               lowercase(command.svg.extension().string()) != ".svg") {
    fail(ErrorKind::invalid, "{} exists and is not a .svg file; choose another --svg",
         quote(command.svg.string()));
  }
  const auto svg = command.svg.empty() ? nullptr : std::make_unique<AtomicFile>(command.svg);
  Interrupts interrupts;
  resolve(command.source, command.pipeline.plan, interrupts.drain());
  check_destinations({command.svg}, command.source, command.pipeline.plan, command.inputs);
  if (!command.pipeline.plan.state.pairs.empty())
    fail(ErrorKind::invalid,
         "bench does not run a plan or bundle that has --state; give the model alone");
  const proto::Benchmark benchmark = sweep(command, interrupts);
  fmt::print("{}", command.json ? to_json(benchmark) : format_benchmark(benchmark));
  if (svg) {
    proto::Benchmark busiest = benchmark;
    google::protobuf::erase_if(*busiest.mutable_runs(), [&](const proto::Benchmark::Run& run) {
      return run.streams() != benchmark.runs().rbegin()->streams();
    });
    svg->write(plot_benchmark(busiest));
    svg->commit();
  }
  return 0;
}

}  // namespace stagepipe

#include "base/atomic_file.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "cli/commands/commands.h"
#include "cli/terminal/bench_results.h"
#include "cli/terminal/interrupts.h"
#include "engine/bench/sweep.h"
#include "link/mpi/mpi_world.h"
#include "server/kserve/infer_request.h"
#include "store/files/destinations.h"
#include "store/files/input_files.h"

namespace stagepipe {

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
  const Interrupts interrupts;
  command.engine.resolve(interrupts.drain());
  check_destinations({command.svg}, command.engine.source, command.engine.plan(), command.inputs);
  if (!command.engine.plan().state.pairs.empty())
    fail(ErrorKind::invalid,
         "bench does not run a plan or bundle that has --state; give the model alone");
  command.bench.read_samples = [&](const Signature& signature) {
    constexpr std::size_t max_samples = 1024;
    const auto pool = std::make_shared<Pool>();
    std::vector<NamedValues> samples;
    for (const InputFile& file : find_input_files(command.inputs) | std::views::take(max_samples))
      samples.push_back(read_input_file(file, signature, *pool, decode_inputs));
    return samples;
  };
  const proto::Benchmark benchmark =
      sweep_ranks(command.engine, command.bench, interrupts.drain(), interrupts.give_up());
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

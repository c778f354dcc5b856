#include <spdlog/spdlog.h>

#include "base/printable.h"
#include "base/words.h"
#include "cli/commands/commands.h"
#include "cli/commands/with_engine.h"
#include "server/openai/text_job.h"
#include "store/files/destinations.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

bool names_one_file(const fs::path& output) {
  std::error_code missing;
  return !fs::is_directory(output, missing) &&
         (output.empty() || fs::exists(output, missing) ||
          lowercase(output.extension().string()).contains("json"));
}

std::vector<fs::path> text_outputs(const RunCommand& command) {
  std::vector<fs::path> outputs;
  outputs.reserve(command.inputs.size());
  for (const fs::path& input : command.inputs) {
    outputs.push_back(names_one_file(command.output_folder)
                          ? command.output_folder
                          : command.output_folder / input.filename().replace_extension(".jsonl"));
  }
  return outputs;
}

void check_text_command(const RunCommand& command) {
  if (!std::ranges::all_of(command.inputs, TextJob::takes))
    fail(ErrorKind::invalid, "the inputs mix text files and tensors; run each kind by itself");
  if (command.verify || !command.report.empty() || !command.trace.empty() ||
      command.engine.plan().cuts.one_node_per_segment)
    fail(ErrorKind::invalid,
         "--verify, --profile, --report and --trace go with tensors or --random, not with text");
}

int run_text_jobs(const RunCommand& command, Engine& engine, Interrupts& interrupts) {
  const EngineOptions& options = engine.parts().options;
  const std::vector<fs::path> outputs = text_outputs(command);
  std::vector<fs::path> read = command.inputs;
  read.push_back(options.hostfile);
  check_destinations(outputs, options.source, options.plan(), read);
  const TextJob::Settings settings = TextJob::settings_of(engine, command.max_tokens);
  for (const auto [input, output] : std::views::zip(command.inputs, outputs) | std::views::drop(1))
    const TextJob checked_before_any_work(engine, settings, input, output, false);
  std::ignore = engine.parts().text();
  if (std::error_code error; !names_one_file(command.output_folder) &&
                             !fs::create_directories(command.output_folder, error) && error)
    fail(ErrorKind::invalid, "cannot make {}: {}", quote(command.output_folder.string()),
         error.message());

  OpenAiFront front(engine);
  const std::stop_callback give_up(interrupts.give_up(),
                                   [&] { engine.parts().pipeline.fail_all(); });
  bool has_started = false;
  int status = 0;
  for (const auto [input, output] : std::views::zip(command.inputs, outputs)) {
    TextJob job(engine, settings, input, output, command.resume);
    if (job.has_work() && !std::exchange(has_started, true)) engine.start(interrupts.drain());
    const auto start = std::chrono::steady_clock::now();
    job.run(front, interrupts.drain(), interrupts.give_up());
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    spdlog::log(job.failed_count() > 0 ? spdlog::level::err : spdlog::level::info,
                "{}: {} done in {:.2f} s, {:.1f} a second; {} kept from before; {} failed",
                quote(input.string()), count_of(job.done_count(), "line"), took.count(),
                static_cast<double>(job.done_count()) / took.count(), job.kept_count(),
                job.failed_count());
    if (job.failed_count() > 0) status = 2;
  }
  return status;
}

}  // namespace

int execute_text(const RunCommand& command) {
  check_text_command(command);
  EngineOptions options = command.engine;
  options.max_queued_requests =
      std::numeric_limits<std::size_t>::max();  // A job's window bounds it.
  return with_engine(std::move(options), std::bind_front(run_text_jobs, std::cref(command)));
}

}  // namespace stagepipe

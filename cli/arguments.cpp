#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <spdlog/spdlog.h>

#include "backend/library.h"
#include "base/build_id.h"
#include "base/printable.h"
#include "base/words.h"
#include "cli/completion.h"
#include "engine/options/logging.h"
#include "engine/options/option_values.h"
#include "cli/suggestion.h"
#include "cli/typed_options.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {
namespace {

void add_log_format(CLI::App& app) {
  add_choice(
      app, "--log-format", "text", "json",
      [](bool json) { set_log_format(json ? LogFormat::json : LogFormat::text); },
      "How log lines are written");
}

void add_onnxruntime(CLI::App& app) {
  add_text(app, "--onnxruntime", "FILE", choose_onnxruntime,
           "Another build of libonnxruntime.so, at this path on every host");
}

void add_devices(CLI::App& app, ResourceChoices& resources) {
  add_text(
      app, "--device", "D[,D...]",
      [&](const std::string& text) { resources.devices = parse_devices(text); },
      "cpu (default), webgpu[:N] or cuda[:N]: one for all ranks, or one each");
}

void add_model_options(CLI::App& app, ModelSource& source, PlanChoices& plan) {
  app.add_option(
         "MODEL", source.model,
         "An ONNX file, its folder, a bundle from `split`, or hf://OWNER/REPO[/FILE or FOLDER]")
      ->required()
      ->type_name("");
  add_text(
      app, "--dim", "NAME=N", [&](const std::string& text) { add_dimensions(text, plan.sizes); },
      "The size to plan for in a named input dimension");
  add_text(
      app, "--shape", "INPUT=1x3x224x224",
      [&](const std::string& text) { add_shape(text, plan.sizes); },
      "The shape to plan for in an input");
  add_text(
      app, "--op-library", "FILE",
      [&](const std::string& text) { source.op_libraries.emplace_back(text); },
      "Load an operator plug-in, or a custom-operator library for ONNX Runtime");
  add_onnxruntime(app);
}

void add_plan_options(CLI::App& app, ModelSource& source, PlanChoices& plan) {
  add_model_options(app, source, plan);
  add_text(
      app, "--memory", "SIZE[,SIZE...]",
      [&](const std::string& text) { plan.resources.budget_bytes = parse_budgets(text); },
      "Budget for a rank's whole process: one for all, or one each; 0 only relays. Default: its "
      "share of the host");
  add_devices(app, plan.resources);
  add_text(
      app, "--device-memory", "SIZE[,SIZE...]",
      [&](const std::string& text) { plan.resources.device_budget_bytes = parse_budgets(text); },
      "Budget for a rank's device: one for all, or one each. Default: its share of what is free");
  add_choice(
      app, "--balance", "time", "memory",
      [&](bool memory) { plan.cuts.balance = memory ? Balance::memory : Balance::time; },
      "Among the cuts that fit, the fastest pipeline (default) or the smallest largest stage");
  add_text(
      app, "--cut-after", "NODE",
      [&](const std::string& text) { plan.cuts.cut_after.push_back(text); },
      "Cut after this node; give it once for each cut");
  app.add_option("--plan", source.plan, "Use the cuts of a plan saved by `plan -o`")
      ->type_name("FILE");
  app.add_option("--cluster", source.cluster, "Each rank's memory, speed and link, in TOML")
      ->type_name("FILE");
  add_text(
      app, "--fix-input", "INPUT=VALUE",
      [&](const std::string& text) { add_fixed_input(text, plan.fixed_inputs); },
      "Give a flag one value for good, so that the branch it chooses can be cut");
  add_number(app, "--threads", plan.resources.threads, 1U, max_threads,
             "Compute threads per rank. Default: its share of the cores");
  add_number(app, "--max-batch", plan.max_batch, 1U, 1'000'000U,
             "Merge waiting requests, and cut large ones, into microbatches of up to N rows");
}

void add_replicas(CLI::App& app, PlanChoices& plan) {
  add_text(
      app, "--replicas", "K|auto",
      [&](const std::string& text) {
        plan.cuts.replicas = lowercase(trim(text)) == "auto" ? CutChoices::automatic
                                                             : parse_in_range(text, 1U, max_ranks);
      },
      "Run K pipelines over the ranks, or as many as is fastest. Default: 1");
}

void add_length_options(CLI::App& app, StateChoices& state) {
  add_number(app, "--max-context", state.max_context, 2U, 10'000'000U,
             "How long a sequence may grow. Default: a decoder's positions, up to 8192, or as "
             "many as fit; with --state, 1024");
  add_number(app, "--cache-tokens", state.cache_tokens, std::uint64_t{2}, std::uint64_t{1} << 32U,
             "The size of a decoder's cache, which its sequences then share. Default: room for all "
             "of them, or as much as fits");
  add_choice(
      app, "--cache-type", "fp16", "fp32", [&](bool is_fp32) { state.cache_is_fp16 = !is_fp32; },
      "What a packed decoder's cache holds. Default: fp32 for a model of 32-bit weights on CPUs, "
      "else "
      "fp16");
  add_choice(
      app, "--decoding", "packed", "plain", [&](bool is_plain) { state.is_packed = !is_plain; },
      "Our own attention and products, or the graph as it is. Default: packed wherever it applies");
  add_number(app, "--max-sequences", state.max_sequences, 0U, 1'000'000U,
             "Sequences with state on each replica; 0 turns generation off. Default: 16, or more "
             "if their state is small");
  state.may_generate = true;
}

void add_state_options(CLI::App& app, StateChoices& state) {
  add_text(
      app, "--state", "INPUT=OUTPUT",
      [&](const std::string& text) { state.pairs.push_back(parse_state_pair(text)); },
      "Keep OUTPUT on its rank as the sequence's next INPUT");
  add_length_options(app, state);
}

void add_cache_folder(CLI::App& app, DeployOptions& options) {
  app.add_option(
         "--weight-cache-dir", options.cache_folder,
         "Where a host that lacks the model keeps its weights. Default: ~/.cache/stagepipe/weights")
      ->type_name("DIR");
}

void add_hostfile(CLI::App& app, std::filesystem::path& hostfile) {
  app.add_option("--hostfile", hostfile,
                 "The hosts, as lines of `NAME slots=N`, with this one first")
      ->type_name("FILE");
}

void add_pipeline_options(CLI::App& app, ModelSource& source, Pipeline::Options& options) {
  add_plan_options(app, source, options.plan);
  add_replicas(app, options.plan);
  app.add_flag_callback(
      "--calibrate", [&] { options.calibrate = std::max(options.calibrate, Calibrate::once); },
      "Plan from times measured on the ranks and their links, or cached from an earlier start");
  app.add_flag_callback(
      "--recalibrate", [&] { options.calibrate = Calibrate::again; },
      "The same, but measure afresh");
  add_seconds(app, "--step-timeout", options.step_timeout_seconds, 0,
              "Stop a step that runs longer, and fail its request; 0 never does");
  add_seconds(app, "--heartbeat-timeout", options.heartbeat_timeout_seconds, 1,
              "A rank that is silent for longer is lost");
  add_seconds(app, "--start-timeout", options.start_timeout_seconds, 0.1,
              "For the ranks to fetch and load their weights");
  add_bytes(app, "--max-queued-bytes", options.max_queued_bytes,
            "Memory for requests that have no answer yet, and answers being read");
  add_cache_folder(app, options);
  add_bytes(app, "--weight-cache-size", options.cache_bytes, "The cap on that cache");
  add_log_format(app);
}

void add_job_options(CLI::App& app, LaunchChoices& launch, std::filesystem::path& trace) {
  add_number(app, "--ranks", launch.rank_count, 1U, max_ranks,
             "Start this many ranks. Default: those of the mpirun around it, or one");
  add_hostfile(app, launch.hostfile);
  app.add_option("--trace", trace,
                 "At the end, save the latest microbatches' timeline for Perfetto")
      ->type_name("FILE");
}

void add_api_key_file(CLI::App& app, std::filesystem::path& file) {
  app.add_option("--api-key-file", file,
                 "A file that holds the server's keys, one a line. Default: $STAGEPIPE_API_KEY")
      ->type_name("FILE");
}

void add_server(CLI::App& app, ServerClient& server) {
  add_address(app, "--url", server.address, "The server. Default: " + server.address.url());
  add_api_key_file(app, server.api_key_file);
  app.add_option("--tls-ca", server.tls_ca, "A certificate to trust for an https:// server")
      ->type_name("FILE");
}

void define(CLI::App& app, InspectCommand& command) {
  app.description("Show what a model is, without loading its weights.");
  app.footer("Example: stagepipe inspect bert.onnx --dim sequence=256");
  add_model_options(app, command.source, command.plan);
  CLI::Option* json = app.add_flag("--json", command.json, "Print it as JSON");
  app.add_flag("--dot", command.dot, "Print its graph for Graphviz")->excludes(json);
}

void define(CLI::App& app, PlanCommand& command) {
  app.description("Show where a model would be cut, and why. Starts no rank.");
  app.footer("Example: stagepipe plan bert.onnx --ranks 4 --memory 512MiB --dim sequence=256");
  add_text(
      app, "--ranks", "N|auto",
      [&](const std::string& text) {
        command.rank_count = lowercase(trim(text)) == "auto" ? PlanCommand::fewest_ranks
                                                             : parse_in_range(text, 1U, max_ranks);
      },
      "How many ranks, or the fewest that fit --memory. Default: 1");
  add_plan_options(app, command.source, command.plan);
  add_replicas(app, command.plan);
  add_state_options(app, command.plan.state);
  CLI::Option* json = app.add_flag("--json", command.json, "Print the plan as JSON");
  app.add_flag("--dot", command.dot, "Print it as a drawing for Graphviz")->excludes(json);
  app.add_option("-o,--output", command.output, "Also save it as JSON")->type_name("FILE");
}

void define(CLI::App& app, SplitCommand& command) {
  app.description("Write a bundle: the plan, and one standard ONNX model for each stage.");
  app.footer(
      "Example: stagepipe split bert.onnx --ranks 4 -o bert-in-4 && stagepipe serve bert-in-4");
  add_number(app, "--ranks", command.rank_count, 1U, max_ranks, "How many ranks. Default: 1");
  add_plan_options(app, command.source, command.plan);
  add_state_options(app, command.plan.state);
  app.add_option("-o,--output", command.output, "The bundle's folder")
      ->type_name("DIR")
      ->required();
}

void define(CLI::App& app, RunCommand& command) {
  app.description("Run a batch of requests through the pipeline.");
  app.footer(
      "Example: stagepipe run bert.onnx --ranks 2 --input requests/ --output answers/ --verify");
  CLI::Option* input =
      app.add_option("--input", command.inputs,
                     "Requests: .npz, .npy, KServe .json, ONNX test data sets, or folders of those")
          ->type_name("PATH");
  add_number(app, "--random", command.random_count, std::size_t{1}, std::size_t{1'000'000'000},
             "Instead, this many random requests of the planned sizes")
      ->excludes(input);
  CLI::Option* output =
      app.add_option("-o,--output", command.output_folder, "Write each answer to DIR/<stem>.npz")
          ->type_name("DIR");
  app.add_flag("--resume", command.resume,
               "Skip the inputs whose answers are there already, from this model")
      ->needs(input)
      ->needs(output);
  app.add_flag("--verify", command.verify,
               "Then check the answers against the unsplit model, which must fit on this host");
  app.add_option("--report", command.report, "Save the memory report as JSON")->type_name("FILE");
  add_text(
      app, "--profile", "[FILE]",
      [&](const std::string& text) {
        command.profile = text;
        command.pipeline.plan.cuts.one_node_per_segment = true;
      },
      "Time each node on its own, on one thread; with FILE, also save that as JSON")
      ->expected(0, 1);
  add_job_options(app, command.launch, command.trace);
  add_pipeline_options(app, command.source, command.pipeline);
  add_state_options(app, command.pipeline.plan.state);
  app.parse_complete_callback([&] {
    // Files are requests as they stand, or the steps of one sequence.
    StateChoices& state = command.pipeline.plan.state;
    state.may_generate = command.random_count > 0 && state.pairs.empty();
    if (!state.may_generate && state.is_packed == true)
      throw CLI::ValidationError("--decoding packed only generates, so it needs --random");
    if (!state.may_generate && !state.max_sequences) state.max_sequences = 1;
    if (command.inputs.empty() && command.random_count == 0)
      throw CLI::RequiredError("--input or --random");
    if (command.pipeline.plan.cuts.one_node_per_segment) command.pipeline.plan.resources.threads = 1;
  });
}

void define(CLI::App& app, ServeCommand& command) {
  app.description("Serve a model over HTTP, with the KServe v2 protocol.");
  app.footer("Example: stagepipe serve bert.onnx --ranks 2 --listen 127.0.0.1:8000");
  HttpOptions& http = command.service.http;
  app.add_option("--name", command.service.model_name,
                 "The model's name in routes. Default: the file's stem, or the folder's name")
      ->type_name("NAME");
  add_address(app, "--listen", http.address, "Port 0 picks a free one. Default: 127.0.0.1:8000");
  add_job_options(app, command.launch, command.trace);
  add_pipeline_options(app, command.source, command.pipeline);
  add_state_options(app, command.pipeline.plan.state);
  add_seconds(app, "--sequence-timeout", command.pipeline.sequence_timeout_seconds, 0.01,
              "A sequence that is idle for longer expires");
  app.add_flag_callback(
      "--no-prefix-cache", [&] { command.pipeline.shares_prefixes = false; },
      "Keep nothing of a generation for later prompts that start the same");
  add_api_key_file(app, command.api_key_file);
  app.add_flag("--allow-unauthenticated", command.allow_unauthenticated,
               "Listen beyond loopback without a key");
  app.add_flag("--allow-unencrypted", command.allow_unencrypted,
               "Take a key beyond loopback without TLS, where something else encrypts");
  add_text(
      app, "--allow-host", "NAME",
      [&](const std::string& text) { command.service.access.allowed_hosts.push_back(text); },
      "A further DNS name that a server without a key goes by, or *");
  app.add_option("--tls-cert", http.tls_certificate, "Speak TLS, with this PEM certificate chain")
      ->type_name("FILE");
  app.add_option("--tls-key", http.tls_key, "And this PEM key")->type_name("FILE");
  add_bytes(app, "--max-body-bytes", http.max_body_bytes, "The largest request, uncompressed");
  add_number(app, "--max-connections", http.max_connections, 1UZ, 1'000'000UZ,
             fmt::format("More get 503. Default: {}", http.max_connections));
  add_seconds(app, "--client-timeout", http.client_timeout_seconds, 0.1,
              "For a request's header, and for each 64 KiB of its body");
  add_number(app, "--max-queued-requests", command.pipeline.max_queued_requests, std::size_t{1},
             std::size_t{1'000'000},
             fmt::format("Requests that may wait; more get 503. Default: {}",
                         command.pipeline.max_queued_requests));
}

void define(CLI::App& app, BenchCommand& command) {
  app.description("Measure how a model scales with the number of ranks.");
  app.footer("Example: stagepipe bench bert.onnx --ranks 1,2,4 --hostfile hosts --svg scaling.svg");
  add_text(
      app, "--ranks", "N[,N...]",
      [&](const std::string& text) { command.rank_counts = parse_rank_counts(text); },
      "The numbers of ranks to try. Default: 1,2");
  add_hostfile(app, command.hostfile);
  add_seconds(app, "--seconds", command.seconds, 0.01,
              "How long to measure each, after warming up");
  add_number(app, "--repeats", command.repeats, 1U, 1000U,
             fmt::format("In this many parts. Default: {}", command.repeats));
  add_number(app, "--clients", command.clients, 1UZ, 4096UZ,
             "Requests in flight. Default: enough to keep the pipeline full");
  app.add_option("--input", command.inputs,
                 "Requests as for `run`; a decoder takes their input_ids. Default: random ones")
      ->type_name("PATH");
  add_text(
      app, "--streams", "N[,N...]",
      [&](const std::string& text) { command.stream_counts = parse_rank_counts(text); },
      "For a decoder: the numbers of generations at once to try. Default: 1,16");
  add_number(app, "--prompt-tokens", command.prompt_tokens, 1U, 10'000'000U,
             "The length of each random prompt. Default: 128, or half the context");
  add_number(app, "--new-tokens", command.new_tokens, 1U, 10'000'000U,
             "And of each answer. Default: 48, or what the context leaves");
  add_length_options(app, command.pipeline.plan.state);
  app.add_flag("--json", command.json, "Print the results as JSON");
  app.add_option("--svg", command.svg, "Also save a plot")->type_name("FILE");
  add_pipeline_options(app, command.source, command.pipeline);
}

void define(CLI::App& app, DoctorCommand& command) {
  app.description("Check that the hosts can run ranks, before a long start.");
  app.footer("Example: stagepipe doctor --hostfile hosts");
  add_hostfile(app, command.launch.hostfile);
  add_number(app, "--ranks", command.launch.rank_count, 1U, max_ranks,
             "How many ranks. Default: one for each slot");
  add_devices(app, command.deploy.plan.resources);
  add_onnxruntime(app);
  add_cache_folder(app, command.deploy);
}

void define(CLI::App& app, ReportCommand& command) {
  app.description("Show a running server's memory, rank by rank.");
  app.footer("Example: stagepipe report --url http://127.0.0.1:8000");
  add_server(app, command.server);
  app.add_flag("--json", command.json, "Print the report as JSON");
}

void define(CLI::App& app, StopCommand& command) {
  app.description("Let a running server answer what it has taken, then end it.");
  app.footer("Example: stagepipe stop --url http://127.0.0.1:8000");
  add_server(app, command.server);
}

void define(CLI::App& app, RankCommand& command) {
  app.group("");  // Hidden.
  app.add_option("SOCKET", command.socket)->required();
  app.add_option("SCRATCH", command.scratch);
  add_onnxruntime(app);
  add_log_format(app);
  add_text(
      app, "--log-level", "N",
      [](const std::string& text) {
        spdlog::set_level(static_cast<spdlog::level::level_enum>(parse_in_range(text, 0, 6)));
      },
      "");
}

std::string describe_version() {
  return fmt::format("stagepipe {} (build {}), with {} and ONNX Runtime {}", STAGEPIPE_VERSION,
                     build_id(), mpi_version(), onnxruntime_version());
}

// The flags of each command that users see.
std::map<std::string, std::vector<std::string>> list_flags(const CLI::App& app) {
  std::map<std::string, std::vector<std::string>> flags;
  for (const CLI::App* command :
       app.get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); })) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames())
        flags[command->get_name()].push_back("--" + name);
    }
  }
  return flags;
}

[[noreturn]] void fail_to_parse(const CLI::App& app, const CLI::ParseError& error) {
  const std::string command =
      app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name();
  auto flags = list_flags(app);
  const std::vector<std::string> known =
      command.empty() ? flags | std::views::keys | std::ranges::to<std::vector>() : flags[command];
  const std::vector<std::string> unknown = app.remaining(true);
  const std::string guess =
      unknown.empty() ? "" : suggest(unknown.front().substr(0, unknown.front().find('=')), known);
  fail(ErrorKind::invalid, "{}{}", printable(error.what()),
       guess.empty()
           ? fmt::format("; see `stagepipe {}--help`", command.empty() ? "" : command + " ")
           : guess);
}

template <class Kind>
void add_command(CLI::App& app, const std::string& name, std::optional<Command>& chosen) {
  const auto command = std::make_shared<Kind>();
  CLI::App& subcommand = *app.add_subcommand(name);
  define(subcommand, *command);
  subcommand.final_callback([command, &chosen] { chosen = *command; });
}

}  // namespace

std::optional<Command> parse_arguments(int argc, const char* const* argv, std::ostream& out) {
  CLI::App app("Runs an ONNX model as a pipeline over MPI ranks.", "stagepipe");
  app.set_version_flag("--version", describe_version);
  app.footer("Example: stagepipe serve bert.onnx --ranks 2");
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  std::optional<Command> chosen;
  add_command<InspectCommand>(app, "inspect", chosen);
  add_command<PlanCommand>(app, "plan", chosen);
  add_command<SplitCommand>(app, "split", chosen);
  add_command<RunCommand>(app, "run", chosen);
  add_command<ServeCommand>(app, "serve", chosen);
  add_command<BenchCommand>(app, "bench", chosen);
  add_command<DoctorCommand>(app, "doctor", chosen);
  add_command<ReportCommand>(app, "report", chosen);
  add_command<StopCommand>(app, "stop", chosen);
  add_command<RankCommand>(app, "rank", chosen);
  const CLI::App* completion =
      app.add_subcommand("completion", "Print a completion script for bash and zsh.")
          ->footer("Example: source <(stagepipe completion)");
  try {
    app.parse(argc, argv);
    if (completion->parsed()) out << completion_script(list_flags(app));
    if (!chosen && !completion->parsed())
      throw CLI::RequiredError("A command, such as plan, run or serve,");
  } catch (const CLI::Success& success) {
    app.exit(success, out);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail_to_parse(app, error);
  }
  return chosen;
}

}  // namespace stagepipe

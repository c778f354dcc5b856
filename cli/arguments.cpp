#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <spdlog/spdlog.h>

#include "backend/ort/library.h"
#include "base/build_id.h"
#include "base/printable.h"
#include "base/words.h"
#include "cli/completion.h"
#include "cli/suggestion.h"
#include "engine/batch/trace_file.h"
#include "engine/local_plan.h"
#include "engine/options/option_values.h"
#include "link/mpi/mpi_world.h"
#include "server/api/service_options.h"
#include "server/openai/text_job.h"

namespace stagepipe {
namespace {

using Text = const std::string&;

CLI::Option* add(CLI::App& app, const Option& option) {
  if (option.value.empty())
    return app.add_flag_callback(option.name, [option] { option.set("true"); }, option.help);
  const auto read_all = [option](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) option.set(text);
    return true;
  };
  return app.add_option(option.name, read_all, option.help)->type_name(option.value)->take_all();
}

void add_all(CLI::App& app, const Options& options) {
  for (const Option& option : options) add(app, option);
}

void add_some(CLI::App& app, EngineOptions& engine, std::initializer_list<const char*> names) {
  for (const char* name : names) add(app, find_option(engine, name));
}

CLI::Option* add_model(CLI::App& app, EngineOptions& engine) {
  return app
      .add_option(
          "MODEL", engine.source.model,
          "An ONNX file, its folder, a bundle from `split`, or hf://OWNER/REPO[/FILE or FOLDER]")
      ->required()
      ->type_name("");
}

Option trace_option(std::filesystem::path& trace, EngineOptions& engine) {
  return {"--trace", "FILE",
          [&](Text text) {
            trace = text;
            engine.pipeline.max_traced_visits = TraceFile::max_visits;
          },
          "At the end, save the latest microbatches' timeline for Perfetto"};
}

Options client_options(ServerClient& server) {
  return {{"--url", "URL", [&](Text text) { server.address = Address::parse(text, 443); },
           "The server. Default: " + server.address.url()},
          key_file_option(server.api_key_file),
          path_option("--tls-ca", "FILE", server.tls_ca,
                      "A certificate to trust for an https:// server")};
}

Options repository_options(RepositoryOptions& repository) {
  return {
      choice_option(
          "--model-control-mode", {"none", "explicit", "poll"},
          [&](std::size_t word) { repository.mode = static_cast<RepositoryOptions::Mode>(word); },
          "Load all once (default), or on request, or whenever their files change"),
      {"--load-model", "NAME|*", [&](Text text) { repository.first_models.push_back(text); },
       "With explicit, load this one at the start"},
      seconds_option("--repository-poll-secs", repository.poll_seconds, 0.05,
                     "With poll, the time between two looks")};
}

Options bench_options(BenchOptions& bench) {
  return {
      {"--ranks", "N[,N...]", [&](Text text) { bench.rank_counts = parse_rank_counts(text); },
       "The numbers of ranks to try. Default: 1,2"},
      seconds_option("--seconds", bench.seconds, 0.01,
                     "How long to measure each, after warming up"),
      number_option("--repeats", bench.repeats, 1U, 1000U,
                    fmt::format("In this many parts. Default: {}", bench.repeats)),
      number_option("--clients", bench.clients, 1UZ, 4096UZ,
                    "Requests in flight. Default: enough to keep the pipeline full"),
      {"--streams", "N[,N...]", [&](Text text) { bench.stream_counts = parse_rank_counts(text); },
       "For a decoder: the numbers of generations at once to try. Default: 1,16"},
      number_option("--prompt-tokens", bench.prompt_tokens, 1U, 10'000'000U,
                    "The length of each random prompt. Default: 128, or half the context"),
      number_option("--new-tokens", bench.new_tokens, 1U, 10'000'000U,
                    "And of each answer. Default: 48, or what the context leaves")};
}

void define(CLI::App& app, InspectCommand& command) {
  app.description("Show what a model is, without loading its weights.");
  app.footer("Example: stagepipe inspect bert.onnx --dim sequence=256");
  add_model(app, command.engine);
  add_all(app, model_options(command.engine));
  CLI::Option* json = app.add_flag("--json", command.json, "Print it as JSON");
  app.add_flag("--dot", command.dot, "Print its graph for Graphviz")->excludes(json);
}

void define(CLI::App& app, PlanCommand& command) {
  app.description("Show where a model would be cut, and why. Starts no rank.");
  app.footer("Example: stagepipe plan bert.onnx --ranks 4 --memory 512MiB --dim sequence=256");
  EngineOptions& engine = command.engine;
  engine.source.wants_text = true;
  add_model(app, engine);
  add_some(app, engine, {"--pooling"});
  add(app, {"--ranks", "N|auto",
            [&](Text text) {
              engine.rank_count = lowercase(trim(text)) == "auto"
                                      ? as_few_ranks_as_fit
                                      : parse_in_range(text, 1U, max_ranks);
            },
            "How many ranks, or the fewest that fit --memory. Default: 1"});
  add_all(app, plan_options(engine));
  add_some(app, engine, {"--replicas", "--draft", "--tensor-parallel", "--floating-cuts"});
  add_all(app, state_options(engine));
  CLI::Option* json = app.add_flag("--json", command.json, "Print the plan as JSON");
  app.add_flag("--dot", command.dot, "Print it as a drawing for Graphviz")->excludes(json);
  app.add_option("-o,--output", command.output, "Also save it as JSON")->type_name("FILE");
}

void define(CLI::App& app, SplitCommand& command) {
  app.description("Write a bundle: the plan, and one standard ONNX model for each stage.");
  app.footer(
      "Example: stagepipe split bert.onnx --ranks 4 -o bert-in-4 && stagepipe serve bert-in-4");
  add_model(app, command.engine);
  add(app, number_option("--ranks", command.engine.rank_count, 1U, max_ranks,
                         "How many ranks. Default: 1"));
  add_all(app, plan_options(command.engine));
  add_all(app, state_options(command.engine));
  add_some(app, command.engine, {"--chat-template"});
  app.add_option("-o,--output", command.output, "The bundle's folder")
      ->type_name("DIR")
      ->required();
}

void define(CLI::App& app, RunCommand& command) {
  app.description("Run a batch of requests through the pipeline.");
  app.footer(
      "Example: stagepipe run bert.onnx --ranks 2 --input requests/ --output answers/ --verify");
  EngineOptions& engine = command.engine;
  add_model(app, engine);
  CLI::Option* input =
      app.add_option(
             "--input", command.inputs,
             "Requests: .npz, .npy, KServe .json, ONNX test data sets, or folders of those; "
             "or text: .jsonl in OpenAI's batch format, or .txt with a text a line")
          ->type_name("PATH");
  add(app, number_option("--random", command.random_count, 1UZ, 1'000'000'000UZ,
                         "Instead, this many random requests of the planned sizes"))
      ->excludes(input);
  CLI::Option* output = app.add_option("-o,--output", command.output_folder,
                                       "Write each answer to DIR/<stem>.npz; for text, to "
                                       "DIR/<stem>.jsonl or to a .jsonl file")
                            ->type_name("DIR");
  app.add_flag("--resume", command.resume,
               "Skip the inputs whose answers are there already, from this model")
      ->needs(input)
      ->needs(output);
  app.add_flag("--verify", command.verify,
               "Then check the answers against the unsplit model, which must fit on this host");
  app.add_option("--report", command.report, "Save the memory report as JSON")->type_name("FILE");
  add(app, {"--profile", "[FILE]",
            [&](Text text) {
              command.profile = text;
              engine.plan().cuts.one_node_per_segment = true;
            },
            "Time each node on its own, on one thread; with FILE, also save that as JSON"})
      ->expected(0, 1);
  add(app, trace_option(command.trace, engine));
  add_some(app, engine, {"--ranks"});
  add_all(app, pipeline_options(engine));
  add_all(app, state_options(engine));
  add_all(app, text_options(engine));
  add(app, number_option("--max-tokens", command.max_tokens, 1U, 10'000'000U,
                         "The longest answer to a line of a .txt"));
  app.parse_complete_callback([&] {
    const auto is_txt = [](const std::filesystem::path& file) {
      return lowercase(file.extension().string()) == ".txt";
    };
    if (command.max_tokens && std::ranges::none_of(command.inputs, is_txt))
      throw CLI::ValidationError("--max-tokens is for .txt inputs; a line of a .jsonl has its own");
    engine.source.wants_text = std::ranges::any_of(command.inputs, TextJob::takes);
    if (engine.source.wants_text) return;
    if (engine.pooling || !engine.source.chat_template.empty())
      throw CLI::ValidationError("--pooling and --chat-template are for .jsonl and .txt inputs");
    // Files are requests as they stand, or the steps of one sequence.
    StateChoices& state = engine.plan().state;
    state.may_generate = command.random_count > 0 && state.pairs.empty();
    if (!state.may_generate && state.is_packed == true)
      throw CLI::ValidationError("--decoding packed only generates, so it needs --random");
    if (!state.may_generate && !state.max_sequences) state.max_sequences = 1;
    if (command.inputs.empty() && command.random_count == 0)
      throw CLI::RequiredError("--input or --random");
    if (engine.plan().cuts.one_node_per_segment) engine.plan().resources.threads = 1;
  });
}

void define(CLI::App& app, ServeCommand& command) {
  app.description("Serve a model, or a repository of them, with OpenAI's and KServe's protocols.");
  command.engine.source.wants_text = true;
  app.footer("Example: stagepipe serve bert.onnx --ranks 2 --listen 127.0.0.1:8000");
  add_model(app, command.engine)->required(false);
  add_all(app, all_options(command.engine));
  add_all(app, service_options(command.service));
  add(app, trace_option(command.trace, command.engine));
  RepositoryOptions& repository = command.repository;
  CLI::Option* folder =
      add(app, path_option("--model-repository", "DIR", repository.folder,
                           "In place of MODEL, all in DIR/NAME/VERSION/, as Triton has them"));
  for (const char* one_models :
       {"MODEL", "--name", "--trace", "--plan", "--cut-after", "--cluster"})
    folder->excludes(one_models);
  for (const Option& option : repository_options(repository)) add(app, option)->needs(folder);
  app.parse_complete_callback([&] {
    if (command.engine.source.model.empty() && repository.folder.empty())
      throw CLI::RequiredError("MODEL or --model-repository");
  });
}

void define(CLI::App& app, ChatCommand& command) {
  app.description("Chat with a language model, or with a running server.");
  app.footer("Example: stagepipe chat smollm2/ --ranks 2");
  EngineOptions& engine = command.engine;
  engine.source.wants_text = true;
  CLI::Option* model = add_model(app, engine)->required(false);
  for (const Option& option : client_options(command.server)) add(app, option)->excludes(model);
  add_all(app, {{"--system", "TEXT", [&](Text text) { command.system = text; }, "A system message"},
                number_option("--temperature", command.temperature, 0.0, 100.0,
                              "0 is greedy. Default: the model's own"),
                number_option("--max-tokens", command.max_tokens, 1U, 10'000'000U,
                              "The longest answer. Default: what the context leaves")});
  Options local{find_option(engine, "--ranks"), find_option(engine, "--chat-template")};
  local.append_range(pipeline_options(engine));
  local.append_range(length_options(engine));
  for (const Option& option : local) add(app, option)->needs(model);
  app.parse_complete_callback([&] {
    if (engine.source.model.empty() && app.count("--url") == 0)
      throw CLI::RequiredError("MODEL or --url");
  });
}

void define(CLI::App& app, BenchCommand& command) {
  app.description("Measure how a model scales with the number of ranks.");
  app.footer("Example: stagepipe bench bert.onnx --ranks 1,2,4 --hostfile hosts --svg scaling.svg");
  add_model(app, command.engine);
  add_all(app, bench_options(command.bench));
  app.add_option("--input", command.inputs,
                 "Requests as for `run`; a decoder takes their input_ids. Default: random ones")
      ->type_name("PATH");
  app.add_flag("--json", command.json, "Print the results as JSON");
  app.add_option("--svg", command.svg, "Also save a plot")->type_name("FILE");
  add_all(app, pipeline_options(command.engine));
  add_all(app, length_options(command.engine));
}

void define(CLI::App& app, DoctorCommand& command) {
  app.description("Check that the hosts can run ranks, before a long start.");
  app.footer("Example: stagepipe doctor --hostfile hosts");
  add(app, number_option("--ranks", command.engine.rank_count, 1U, max_ranks,
                         "How many ranks. Default: one for each slot"));
  add_some(app, command.engine, {"--hostfile", "--device", "--onnxruntime", "--weight-cache-dir"});
}

void define(CLI::App& app, ReportCommand& command) {
  app.description("Show a running server's memory, rank by rank.");
  app.footer("Example: stagepipe report --url http://127.0.0.1:8000");
  add_all(app, client_options(command.server));
  app.add_flag("--json", command.json, "Print the report as JSON");
}

void define(CLI::App& app, StopCommand& command) {
  app.description("Let a running server answer what it has taken, then end it.");
  app.footer("Example: stagepipe stop --url http://127.0.0.1:8000");
  add_all(app, client_options(command.server));
}

void define(CLI::App& app, RankCommand& command) {
  app.group("");  // Hidden.
  app.add_option("SOCKET", command.socket)->required();
  app.add_option("SCRATCH", command.scratch);
  add_some(app, command.engine, {"--onnxruntime", "--log-format"});
  add(app, {"--log-level", "N", [](Text text) {
              spdlog::set_level(static_cast<spdlog::level::level_enum>(parse_in_range(text, 0, 6)));
            }});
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
  add_command<ChatCommand>(app, "chat", chosen);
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

#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "cli/option_values.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

// An option whose text `read` takes, each time that it is given.
CLI::Option* add_text(CLI::App& app, const std::string& name, const std::string& type,
                      const std::function<void(const std::string&)>& read,
                      const std::string& help) {
  const auto read_all = [name, read](const std::vector<std::string>& texts) {
    try {
      for (const std::string& text : texts) read(text);
    } catch (const Error& error) {
      throw error.at(name);
    }
    return true;
  };
  return app.add_option(name, read_all, help)->type_name(type)->take_all();
}

template <class Number, class Target>
CLI::Option* add_number(CLI::App& app, const std::string& name, Target& target, Number lowest,
                        Number highest, const std::string& help) {
  const auto read = [&target, lowest, highest](const std::string& text) {
    target = parse_in_range(text, lowest, highest);
  };
  return add_text(app, name, std::is_integral_v<Number> ? "N" : "SECONDS", read, help);
}

void add_address(CLI::App& app, const std::string& name, Address& address,
                 const std::string& help) {
  add_text(
      app, name, name == "--url" ? "URL" : "HOST:PORT",
      [&](const std::string& text) { address = Address::parse(text); }, help);
}

void add_model_options(CLI::App& app, ModelSource& source, PlanChoices& plan) {
  app.add_option("MODEL", source.model,
                 "An ONNX file, a bundle from `split`, or hf://OWNER/REPO[/FILE]")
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
}

void add_plan_options(CLI::App& app, ModelSource& source, PlanChoices& plan) {
  add_model_options(app, source, plan);
  add_text(
      app, "--memory", "SIZE[,SIZE...]",
      [&](const std::string& text) { plan.resources.budget_bytes = parse_budgets(text); },
      "Budget for a rank's whole process: one for all, or one each; 0 only relays. Default: its "
      "share of the host");
  add_text(
      app, "--balance", "time|memory",
      [&](const std::string& text) {
        const std::string word = lowercase(trim(text));
        if (word != "time" && word != "memory")
          fail(ErrorKind::invalid, "{} is neither time nor memory", quote(text));
        plan.cuts.balance = word == "time" ? Balance::time : Balance::memory;
      },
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
}

void add_pipeline_options(CLI::App& app, ModelSource& source, Pipeline::Options& options,
                          LaunchChoices& launch) {
  add_number(app, "--ranks", launch.rank_count, 1U, max_ranks,
             "Start this many ranks. Default: those of the mpirun around it, or one");
  app.add_option("--hostfile", launch.hostfile,
                 "Where to start them, in mpirun's format, with this host first")
      ->type_name("FILE");
  add_plan_options(app, source, options.plan);
  add_number(
      app, "--step-timeout", options.step_timeout_seconds, 0.0, 1e7,
      fmt::format("Stop a step that runs longer, and fail its request; 0 never does. Default: {}",
                  options.step_timeout_seconds));
  add_number(app, "--heartbeat-timeout", options.heartbeat_timeout_seconds, 1.0, 1e7,
             fmt::format("End the job if a rank is silent for longer. Default: {}",
                         options.heartbeat_timeout_seconds));
  add_text(
      app, "--max-queued-bytes", "SIZE",
      [&](const std::string& text) { options.max_queued_bytes = parse_bytes(text); },
      "Memory for requests that have no answer yet. Default: " +
          format_bytes(options.max_queued_bytes));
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
  add_number(app, "--ranks", command.rank_count, 1U, max_ranks, "How many ranks. Default: 1");
  add_plan_options(app, command.source, command.plan);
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
  app.add_option("--output", command.output_folder, "Write each answer to DIR/<stem>.npz")
      ->type_name("DIR");
  app.add_flag("--verify", command.verify,
               "Then check the answers against the unsplit model, which must fit on this host");
  app.add_option("--report", command.report, "Save the memory report as JSON")->type_name("FILE");
  add_text(
      app, "--profile", "[FILE]",
      [&](const std::string& text) {
        command.profile = text;
        command.pipeline.plan.cuts.one_node_per_step = true;
      },
      "Time each node on its own, on one thread; with FILE, also save that as JSON")
      ->expected(0, 1);
  add_pipeline_options(app, command.source, command.pipeline, command.launch);
  app.parse_complete_callback([&] {
    if (command.inputs.empty() && command.random_count == 0)
      throw CLI::RequiredError("--input or --random");
    if (command.pipeline.plan.cuts.one_node_per_step) command.pipeline.plan.resources.threads = 1;
  });
}

void define(CLI::App& app, ServeCommand& command) {
  app.description("Serve a model over HTTP, with the KServe v2 protocol.");
  app.footer("Example: stagepipe serve bert.onnx --ranks 2 --listen 127.0.0.1:8000");
  app.add_option("--name", command.name, "The model's name in routes. Default: the file's stem")
      ->type_name("NAME");
  add_address(app, "--listen", command.listen, "Port 0 picks a free one. Default: 127.0.0.1:8000");
  add_pipeline_options(app, command.source, command.pipeline, command.launch);
  add_number(app, "--max-queued", command.pipeline.max_queued_requests, std::size_t{1},
             std::size_t{1'000'000},
             fmt::format("Requests that may wait; more get 503. Default: {}",
                         command.pipeline.max_queued_requests));
}

void define(CLI::App& app, ReportCommand& command) {
  app.description("Show a running server's memory, rank by rank.");
  app.footer("Example: stagepipe report --url http://127.0.0.1:8000");
  add_address(app, "--url", command.server, "The server. Default: " + command.server.url());
  app.add_flag("--json", command.json, "Print the report as JSON");
}

void define(CLI::App& app, StopCommand& command) {
  app.description("Let a running server answer what it has taken, then end it.");
  app.footer("Example: stagepipe stop --url http://127.0.0.1:8000");
  add_address(app, "--url", command.server, "The server. Default: " + command.server.url());
}

void define(CLI::App& app, RankCommand& command) {
  app.group("");  // Hidden.
  app.add_option("SOCKET", command.socket)->required();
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
  app.set_version_flag("--version", "stagepipe " STAGEPIPE_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  std::optional<Command> chosen;
  add_command<InspectCommand>(app, "inspect", chosen);
  add_command<PlanCommand>(app, "plan", chosen);
  add_command<SplitCommand>(app, "split", chosen);
  add_command<RunCommand>(app, "run", chosen);
  add_command<ServeCommand>(app, "serve", chosen);
  add_command<ReportCommand>(app, "report", chosen);
  add_command<StopCommand>(app, "stop", chosen);
  add_command<RankCommand>(app, "rank", chosen);
  try {
    app.parse(argc, argv);
    if (!chosen)
      throw CLI::RequiredError("A command (inspect, plan, split, run, serve, report or stop)");
  } catch (const CLI::Success& success) {
    app.exit(success, out);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const std::string command =
        app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    fail(ErrorKind::invalid, "{}; see `stagepipe {}--help`", printable(error.what()), command);
  }
  return chosen;
}

}  // namespace stagepipe

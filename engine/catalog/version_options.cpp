#include "engine/catalog/version_options.h"

#include <algorithm>
#include <ranges>

#include "base/text_file.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

// These are the server's alone. Some would load code, or read and write anywhere.
constexpr std::array server_options{
    "--op-library",        "--onnxruntime",      "--hostfile",   "--weight-cache-dir",
    "--weight-cache-size", "--max-queued-bytes", "--log-format", "--name"};

void apply_parameter(const proto::ModelConfig::Parameter& parameter, const ModelSnapshot& model,
                     EngineOptions& options, ConfigFile& file) {
  std::string name = lowercase(trim(parameter.key()));
  std::ranges::replace(name, '_', '-');
  if (!name.starts_with("--")) name = "--" + name;
  const Options all = all_options(options);
  const auto option = std::ranges::find(all, name, &Option::name);
  if (option == all.end()) {
    if (!std::ranges::contains(file.ignored, parameter.key()))
      file.ignored.push_back(parameter.key());
    return;
  }
  if (std::ranges::contains(server_options, name))
    fail(ErrorKind::invalid, "only the server's command line may give {}", name);
  std::string value = parameter.value().string_value();
  if (option->value == "FILE" || option->value == "DIR" ||
      (name == "--draft" && lowercase(trim(value)) != "ngram"))
    value = file_of_model(model, model.folder, value).string();
  option->set(value);
}

void apply_batching(const proto::ModelConfig& config, EngineOptions& options) {
  PlanChoices& plan = options.plan();
  const proto::ModelConfig::SequenceBatching& sequences = config.sequence_batching();
  options.declared_batch = config.max_batch_size();
  if (config.has_dynamic_batching() && sequences.state().empty())
    plan.max_batch = config.max_batch_size();
  if (const std::uint64_t idle = sequences.max_sequence_idle_microseconds(); idle > 0)
    options.pipeline.sequence_timeout_seconds = std::min(static_cast<double>(idle) / 1e6, 1e6);

  // A merged microbatch is planned from one row, and a step has only one.
  const std::int64_t rows =
      plan.max_batch > 0 || !sequences.state().empty() ? 1 : config.max_batch_size();
  const auto plan_for = [&](const std::string& input, std::span<const std::int64_t> dims) {
    if (dims.empty() || std::ranges::min(dims) <= 0) return;
    Shape& shape = plan.sizes.shapes[input] = Shape(config.max_batch_size() > 0 ? 1 : 0, rows);
    shape.append_range(dims);
  };
  for (const auto& input : config.input()) {
    if (!input.optional()) plan_for(input.name(), input.dims());
  }
  for (const auto& state : sequences.state()) {
    plan.state.pairs.push_back({state.input_name(), state.output_name()});
    plan_for(state.input_name(),
             state.initial_state().empty() ? state.dims() : state.initial_state(0).dims());
  }
}

std::shared_ptr<const std::vector<std::string>> read_labels(const fs::path& path) {
  const std::string text = read_text_file(path);
  auto labels = std::make_shared<std::vector<std::string>>();
  for (const std::string_view line : split(text, '\n')) labels->emplace_back(trim(line));
  return labels;
}

}  // namespace

EngineOptions options_for_version(EngineOptions defaults, const ModelSnapshot& model,
                                  std::uint64_t version, ConfigFile& file) {
  EngineOptions options = std::move(defaults);
  const proto::ModelConfig& config = file.config;
  const fs::path& folder = model.versions.at(version).folder;
  options.name = model.folder.filename().string();
  options.version = std::to_string(version);
  // Without a name, the folder is as an exporter or `split` left it.
  options.source.model = file_of_model(model, folder, config.default_model_filename()).string();
  apply_batching(config, options);
  for (const auto& output : config.output()) {
    if (!output.label_filename().empty())
      options.labels[output.name()] =
          read_labels(file_of_model(model, model.folder, output.label_filename()));
  }
  for (const auto& parameter : config.parameters()) {
    try {
      apply_parameter(parameter, model, options, file);
    } catch (const Error& error) {
      throw error.at("parameter " + quote(parameter.key()));
    }
  }
  return options;
}

}  // namespace stagepipe

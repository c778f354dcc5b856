#include "engine/catalog/version_options.h"

#include <algorithm>
#include <ranges>

#include "base/text_file.h"
#include "engine/parts.h"
#include "model/bundle.h"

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
  if (config.has_dynamic_batching() && sequences.state().empty())
    plan.max_batch = config.max_batch_size();
  if (const std::uint64_t idle = sequences.max_sequence_idle_microseconds(); idle > 0)
    options.pipeline.sequence_timeout_seconds = std::min(static_cast<double>(idle) / 1e6, 1e6);

  // A merged microbatch is planned from one row, and a step has only one.
  const std::int64_t rows =
      plan.max_batch > 0 || !sequences.state().empty() ? 1 : config.max_batch_size();
  const auto plan_for = [&](const std::string& input, std::span<const std::int64_t> dims,
                            std::int64_t least_size) {
    if (dims.empty() || std::ranges::min(dims) < least_size) return false;
    Shape& shape = plan.sizes.shapes[input] = Shape(config.max_batch_size() > 0 ? 1 : 0, rows);
    shape.append_range(dims);
    return true;
  };
  for (const auto& input : config.input()) {
    if (!input.optional()) plan_for(input.name(), input.dims(), 1);
  }
  for (const auto& state : sequences.state()) {
    const bool has_initial = !state.initial_state().empty();
    const bool has_shape =
        plan_for(state.input_name(), has_initial ? state.initial_state(0).dims() : state.dims(), 0);
    plan.state.pairs.push_back({state.input_name(), state.output_name(), has_initial && has_shape});
  }
}

std::shared_ptr<const std::vector<std::string>> read_labels(const fs::path& path) {
  const std::string text = read_text_file(path);
  auto labels = std::make_shared<std::vector<std::string>>();
  for (const std::string_view line : split(text, '\n')) labels->emplace_back(trim(line));
  return labels;
}

void check_type(const proto::ModelConfig::Tensor& declared, const Signature::Port& port) {
  const std::string real = config_type_of(port.type);
  const std::string& given = proto::ModelConfig::DataType_Name(declared.data_type());
  if (declared.data_type() == proto::ModelConfig::TYPE_INVALID || given == real) return;
  fail(ErrorKind::invalid, "the data_type of {} is {}, and the model's is {}", quote(port.name),
       given, real);
}

}  // namespace

std::string config_type_of(const ValueType& type) {
  return fmt::format("TYPE_{}", type.element == DataType::string ? "STRING" : datatype_of(type));
}

EngineOptions options_for_version(EngineOptions defaults, const ModelSnapshot& model,
                                  std::uint64_t version, ConfigFile& file) {
  EngineOptions options = std::move(defaults);
  const proto::ModelConfig& config = file.config;
  const fs::path& folder = model.versions.at(version).folder;
  options.name = model.folder.filename().string();
  options.version = std::to_string(version);
  options.declared = config;
  // Without Triton's usual file, the folder is as an exporter or `split` left it.
  std::string name = config.default_model_filename();
  if (std::error_code missing; name.empty() && fs::is_regular_file(folder / "model.onnx", missing))
    name = "model.onnx";
  options.source.model = file_of_model(model, folder, name).string();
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

void check_declared_ports(const Engine& engine) {
  // A decoder's ports are the fields of a generation.
  if (engine.parts().pipeline.workload().kind == ModelKind::decoder) return;
  const proto::ModelConfig& config = engine.parts().options.declared;
  const Signature& signature = engine.parts().pipeline.signature();
  try {
    for (const auto& input : config.input()) {
      const auto port = std::ranges::find(signature.inputs, input.name(), &Signature::Port::name);
      if (port != signature.inputs.end()) check_type(input, *port);
    }
    for (const auto& output : config.output()) {
      const auto& states = config.sequence_batching().state();
      if (std::ranges::contains(states, output.name(),
                                &proto::ModelConfig::SequenceBatching::State::output_name)) {
        fail(ErrorKind::unsupported,
             "output {} is a state, which stays on its rank; for clients, copy it to another "
             "output in the graph",
             quote(output.name()));
      }
      check_type(output, signature.output(output.name()));
    }
  } catch (const Error& error) {
    throw error.at("config.pbtxt");
  }
}

void check_is_whole(const EngineOptions& served, const EngineOptions& fresh,
                    const ModelSnapshot& model) {
  const fs::path old_folder = model.folder / served.version;
  const fs::path folder = model.folder / fresh.version;
  // A bundle's plan lists its stages, and a file that has been named is known to be there.
  if (std::error_code missing; fs::exists(folder / bundle_plan_name, missing)) return;
  std::vector<fs::path> used;
  if (std::error_code missing; fs::is_directory(fresh.source.model, missing)) {
    used = served.plan().other_graphs;
    used.push_back(served.plan().model);
  }
  for (const auto& [name, path] : served.plan().text_files) {
    if (name != "special_tokens_map.json") used.push_back(path);  // Newer exporters write none.
  }
  for (const fs::path& path : used) {
    const fs::path within = path.lexically_relative(old_folder);
    if (std::error_code missing;
        within.empty() || *within.begin() == ".." || fs::exists(folder / within, missing))
      continue;
    fail(ErrorKind::invalid,
         "it lacks {}, which the served version has, so it may be half copied; if it is whole, "
         "name it in a version_policy that is `specific`",
         quote(within.string()));
  }
}

}  // namespace stagepipe

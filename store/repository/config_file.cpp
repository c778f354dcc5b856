#include "store/repository/config_file.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"

namespace stagepipe {
namespace {

struct ParserNotes : google::protobuf::io::ErrorCollector {
  void RecordError(int line, int /*column*/, absl::string_view message) override {
    if (error.empty()) error = fmt::format("line {}: {}", line + 1, printable(message));
  }

  // It ends in the name of the field that is skipped. The model itself has each state's type.
  void RecordWarning(int /*line*/, int /*column*/, absl::string_view message) override {
    const std::vector<std::string_view> parts = split(message, '"');
    const std::string name(parts.size() >= 3 ? parts[parts.size() - 2] : message);
    if (name != "data_type" && !std::ranges::contains(skipped, name)) skipped.push_back(name);
  }

  std::string error;
  std::vector<std::string> skipped;
};

// The parser cannot skip an unknown list of messages unless a colon comes before it.
std::string with_colons_before_lists(const std::string& text, ParserNotes& notes) {
  using Words = google::protobuf::io::Tokenizer;
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Words words(&stream, &notes);
  words.set_comment_style(Words::SH_COMMENT_STYLE);
  words.set_allow_f_after_float(true);
  std::string result;
  while (words.Next()) {
    const Words::Token& word = words.current();
    result.append(word.line - words.previous().line, '\n');
    if (word.text == "[" && words.previous().type == Words::TYPE_IDENTIFIER) result += ':';
    result += word.text + ' ';
  }
  return result;
}

void refuse_if(bool is_there, std::string_view field, std::string_view advice) {
  if (is_there) fail(ErrorKind::unsupported, "{} is not supported; {}", field, advice);
}

void check_changes_no_answer(const proto::ModelConfig& config) {
  constexpr std::string_view only_onnx = "stagepipe runs ONNX models";
  constexpr std::string_view into_graph = "do that in the model's graph, and leave it out here";
  const std::string platform = lowercase(config.platform());
  const std::string backend = lowercase(config.backend());
  refuse_if(!platform.empty() && platform != "onnxruntime_onnx", "platform " + quote(platform),
            only_onnx);
  refuse_if(!backend.empty() && backend != "onnxruntime" && backend != "stagepipe",
            "backend " + quote(backend), only_onnx);
  refuse_if(config.has_ensemble_scheduling(), "ensemble_scheduling", only_onnx);
  refuse_if(config.has_model_operations(), "model_operations",
            "only --op-library, on the command line, loads a library");
  refuse_if(config.has_model_repository_agents(), "model_repository_agents",
            "check or decrypt the files before they go there");
  refuse_if(!config.batch_input().empty(), "batch_input", into_graph);
  refuse_if(!config.batch_output().empty(), "batch_output", into_graph);
  for (const auto* tensors : {&config.input(), &config.output()}) {
    for (const proto::ModelConfig::Tensor& tensor : *tensors) {
      refuse_if(
          tensor.has_reshape() && !std::ranges::equal(tensor.reshape().shape(), tensor.dims()),
          "reshape, of " + quote(tensor.name()) + ",", into_graph);
      refuse_if(tensor.is_shape_tensor(), "is_shape_tensor", into_graph);
      refuse_if(tensor.allow_ragged_batch(), "allow_ragged_batch", into_graph);
    }
  }
  const proto::ModelConfig::SequenceBatching& sequences = config.sequence_batching();
  refuse_if(!sequences.control_input().empty(), "control_input",
            "a sequence's state starts as zeros, so leave it out of the graph");
  refuse_if(sequences.iterative_sequence(), "iterative_sequence", "a decoder generates without it");
  for (const auto& state : sequences.state()) {
    for (const auto& initial : state.initial_state())
      refuse_if(!initial.data_file().empty(), "data_file", "a sequence's state starts as zeros");
  }
}

}  // namespace

ConfigFile read_config_file(const ModelSnapshot& model) {
  std::vector<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::directory_iterator(model.folder)) {
    if (lowercase(entry.path().filename().string()) == "config.pbtxt")
      found.push_back(entry.path());
  }
  if (found.empty()) return {};
  const std::filesystem::path& path = found.front();
  if (!is_regular_file(path)) fail(ErrorKind::invalid, "{} is not a file", quote(path.string()));
  const std::string contents = read_text_file(path);
  try {
    if (found.size() > 1)
      fail(ErrorKind::invalid, "another file has the same name but for its case; remove one");
    ConfigFile file;
    ParserNotes notes;
    google::protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&notes);
    parser.AllowUnknownField(true);
    parser.AllowCaseInsensitiveField(true);
    parser.SetRecursionLimit(64);
    const std::string text = with_colons_before_lists(contents, notes);
    if (!notes.error.empty() || !parser.ParseFromString(text, &file.config))
      throw Error(ErrorKind::invalid, notes.error);
    if (const std::string& name = file.config.name();
        !name.empty() && name != model.folder.filename())
      fail(ErrorKind::invalid, "its name is {}, and must be its folder's", quote(name));
    check_changes_no_answer(file.config);
    file.ignored = std::move(notes.skipped);
    return file;
  } catch (const Error& error) {
    throw error.at(quote(path.string()));
  }
}

std::vector<std::uint64_t> versions_to_serve(const proto::ModelConfig& config,
                                             const ModelSnapshot& model) {
  const proto::ModelConfig::VersionPolicy& policy = config.version_policy();
  const std::size_t latest = std::max(policy.latest().num_versions(), 1U);
  auto chosen = model.versions | std::views::keys | std::views::reverse |
                std::views::take(policy.has_all() ? model.versions.size() : latest) |
                std::ranges::to<std::set>();
  if (policy.has_specific()) chosen = {std::from_range, policy.specific().versions()};
  for (const std::uint64_t version : chosen) {
    if (!model.versions.contains(version))
      fail(ErrorKind::invalid, "its version_policy names version {}, which has no folder", version);
  }
  if (chosen.empty()) {
    fail(ErrorKind::invalid, "it has no version to serve; put the model in {}",
         quote((model.folder / "1" / "model.onnx").string()));
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace stagepipe

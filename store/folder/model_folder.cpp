#include "store/folder/model_folder.h"

#include <algorithm>

#include <simdjson.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;
using simdjson::dom::element;

// The first of `pointers` that leads to a positive whole number.
std::optional<std::int64_t> find_size(element root, std::initializer_list<const char*> pointers) {
  for (const char* pointer : pointers) {
    double number = 0;
    if (root.at_pointer(pointer).get(number) == simdjson::SUCCESS && number >= 1 && number < 0x1p53)
      return static_cast<std::int64_t>(number);
  }
  return std::nullopt;
}

void read_builders(element root, DecoderConfig& config) {
  const auto read = [&](const std::string& place, std::string& name) {
    if (std::string_view text;
        root.at_pointer("/model/decoder/" + place).get(text) == simdjson::SUCCESS)
      name = text;
  };
  read("inputs/input_ids", config.tokens);
  read("inputs/attention_mask", config.mask);
  read("inputs/position_ids", config.positions);
  read("outputs/logits", config.logits);
  for (const std::string kind : {"key", "value"}) {
    StateNames& names = config.caches.emplace_back();
    read("inputs/past_" + kind + "_names", names.input);
    read("outputs/present_" + kind + "_names", names.output);
  }
  config.head_size = find_size(root, {"/model/decoder/head_size"});
  config.position_count = find_size(root, {"/model/context_length"});
}

void read_transformers(element root, DecoderConfig& config) {
  if (element text; root["text_config"].get(text) == simdjson::SUCCESS && text.is_object())
    root = text;
  config.head_size = find_size(root, {"/head_dim"});
  const auto width = find_size(root, {"/hidden_size", "/n_embd"});
  const auto heads = find_size(root, {"/num_attention_heads", "/n_head"});
  if (!config.head_size && width && heads) config.head_size = *width / *heads;
  config.position_count = find_size(root, {"/max_position_embeddings", "/n_positions"});
}

DecoderConfig read_config(const fs::path& file) {
  DecoderConfig config{.file = file};
  try {
    simdjson::dom::parser parser;
    const element root = parser.parse(read_text_file(file));
    (file.filename() == config_names.front() ? read_builders : read_transformers)(root, config);
  } catch (const std::exception& exception) {
    config.fault =
        fmt::format("cannot read the model's configuration {}; mend it or move it away: {}",
                    quote(file.string()), exception.what());
  }
  return config;
}

}  // namespace

std::string name_in_bundle(std::string name) {
  std::ranges::replace(name, '/', '.');
  return name;
}

TextFiles find_text_files(const std::vector<fs::path>& folders) {
  TextFiles files;
  for (const fs::path& folder : folders) {
    for (const std::string name : text_file_names) {
      for (const fs::path& path : {folder / name, folder / name_in_bundle(name)}) {
        if (std::error_code missing; fs::is_regular_file(path, missing)) files.emplace(name, path);
      }
    }
  }
  return files.contains("tokenizer.json") ? files : TextFiles();
}

std::vector<fs::path> folders_of_model(const fs::path& folder) {
  const fs::path parent = folder.parent_path();
  const auto is_model = [](const fs::directory_entry& entry) {
    return lowercase(entry.path().extension().string()) == ".onnx";
  };
  std::error_code missing;
  if (lowercase(folder.filename().string()) == "onnx" ||
      (fs::exists(parent / "tokenizer.json", missing) &&
       std::ranges::none_of(fs::directory_iterator(parent, missing), is_model)))
    return {folder, parent};
  return {folder};
}

std::vector<std::string> onnx_files_in(const fs::path& folder) {
  constexpr int max_depth = 2;
  constexpr int max_entries = 100'000;
  std::vector<std::string> files;
  std::error_code unreadable;
  fs::recursive_directory_iterator entry(folder,
                                         fs::directory_options::skip_permission_denied |
                                             fs::directory_options::follow_directory_symlink,
                                         unreadable);
  for (int seen = 0; entry != fs::end(entry) && seen < max_entries;
       entry.increment(unreadable), ++seen) {
    const std::string name = lowercase(entry->path().filename().string());
    if (entry.depth() == max_depth || name.starts_with('.')) entry.disable_recursion_pending();
    if (name.ends_with(".onnx") && !name.starts_with('.') && !entry->is_directory(unreadable))
      files.push_back(entry->path().lexically_relative(folder).string());
  }
  std::ranges::sort(files);
  return files;
}

std::optional<std::string> usual_model(const std::vector<std::string>& files) {
  for (const char* usual : {"onnx/model.onnx", "model.onnx"}) {
    if (std::ranges::contains(files, usual)) return usual;
  }
  // Optimum's older exports of a decoder come as three files, and this one does all.
  for (const std::string folder : {"onnx/", ""}) {
    if (std::ranges::contains(files, folder + "decoder_model_merged.onnx") &&
        !std::ranges::contains(files, folder + "encoder_model.onnx"))
      return folder + "decoder_model_merged.onnx";
  }
  return files.size() == 1 ? std::optional(files.front()) : std::nullopt;
}

fs::path find_model_in(const fs::path& folder) {
  const std::vector<std::string> files = onnx_files_in(folder);
  if (const std::optional<std::string> file = usual_model(files)) return folder / *file;
  if (files.empty()) {
    fail(
        ErrorKind::invalid,
        "{} is a folder with no .onnx file in it; export the model first, for example with `python "
        "-m onnxruntime_genai.models.builder` or `optimum-cli export onnx`",
        quote(folder.string()));
  }
  fail(ErrorKind::invalid, "folder {} has several models; name one: {}", quote(folder.string()),
       printable(list(files, 30)));
}

DecoderConfig read_decoder_config(const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) {
    for (const char* name : config_names) {
      if (std::error_code missing; fs::is_regular_file(folder / name, missing))
        return read_config(folder / name);
    }
  }
  return {};
}

}  // namespace stagepipe

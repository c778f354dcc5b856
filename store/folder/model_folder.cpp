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

void read_start_token(element root, DecoderConfig& config) {
  if (std::int64_t token = 0; root["decoder_start_token_id"].get(token) == simdjson::SUCCESS)
    config.start_token = token;
}

void read_transformers(element root, DecoderConfig& config) {
  read_start_token(root, config);
  const auto bands = find_size(root, {"/num_mel_bins"});
  const auto length = find_size(root, {"/max_source_positions"});
  if (bands && length) config.feature_shape = {1, *bands, 2 * *length};
  if (element text; root["text_config"].get(text) == simdjson::SUCCESS && text.is_object())
    root = text;
  config.head_size = find_size(root, {"/head_dim"});
  const auto width = find_size(root, {"/hidden_size", "/n_embd"});
  const auto heads = find_size(root, {"/num_attention_heads", "/n_head"});
  if (!config.head_size && width && heads) config.head_size = *width / *heads;
  // T5's positions are relative, and its n_positions only says what it was trained on.
  if (find_size(root, {"/relative_attention_num_buckets"})) return;
  config.position_count =
      find_size(root, {"/max_position_embeddings", "/n_positions", "/max_target_positions"});
}

DecoderConfig read_config(const fs::path& file) {
  DecoderConfig config{.file = file};
  try {
    simdjson::dom::parser parser;
    const element root = parser.parse(read_text_file(file));
    (file.filename() == config_names.front() ? read_builders : read_transformers)(root, config);
    const fs::path settings = file.parent_path() / "generation_config.json";
    if (bool has_encoder = false;
        root["is_encoder_decoder"].get(has_encoder) == simdjson::SUCCESS && has_encoder &&
        !config.start_token && fs::exists(settings))
      read_start_token(parser.parse(read_text_file(settings)), config);
  } catch (const std::exception& exception) {
    config.fault =
        fmt::format("cannot read the model's configuration {}; mend it or move it away: {}",
                    quote(file.string()), exception.what());
  }
  return config;
}

// Their names may have one ending, such as "_q4.onnx", if no other set of them is there.
std::vector<std::string> encoder_decoder_graphs(const std::vector<std::string>& files,
                                                const std::string& folder) {
  const std::string stem = folder + "encoder_model";
  std::vector<std::vector<std::string>> sets;
  for (const std::string& encoder : files) {
    if (!encoder.starts_with(stem)) continue;
    const auto named = [&](const char* name) {
      return folder + name + encoder.substr(stem.size());
    };
    std::vector<std::string> set{named("decoder_model_merged"), encoder};
    if (!std::ranges::contains(files, set.front()))
      set = {named("decoder_with_past_model"), encoder, named("decoder_model")};
    if (!std::ranges::all_of(set, [&](auto& file) { return std::ranges::contains(files, file); }))
      continue;
    if (encoder == stem + ".onnx") return set;
    sets.push_back(std::move(set));
  }
  return sets.size() == 1 ? sets.front() : std::vector<std::string>();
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

std::vector<std::string> usual_graphs(const std::vector<std::string>& files) {
  for (const char* usual : {"onnx/model.onnx", "model.onnx"}) {
    if (std::ranges::contains(files, usual)) return {usual};
  }
  for (const std::string folder : {"onnx/", ""}) {
    if (auto graphs = encoder_decoder_graphs(files, folder); !graphs.empty()) return graphs;
    // Optimum's older exports of a decoder come as three files, and this one does all.
    if (std::ranges::contains(files, folder + "decoder_model_merged.onnx") &&
        !std::ranges::contains(files, folder + "encoder_model.onnx"))
      return {folder + "decoder_model_merged.onnx"};
  }
  return files.size() == 1 ? files : std::vector<std::string>();
}

std::vector<fs::path> find_graphs_in(const fs::path& folder) {
  const std::vector<std::string> files = onnx_files_in(folder);
  std::vector<fs::path> graphs;
  for (const std::string& file : usual_graphs(files)) graphs.push_back(folder / file);
  if (!graphs.empty()) return graphs;
  if (std::ranges::contains(files, "encoder_model.onnx") &&
      std::ranges::contains(files, "decoder_model.onnx")) {
    fail(ErrorKind::invalid,
         "the decoder in {} keeps no past; export it with a task that ends in -with-past, or name "
         "one of its files",
         quote(folder.string()));
  }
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

#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "partitioner/planning/plan_choices.h"

namespace stagepipe {

// Models as exporters and the Hub leave them: a folder, with a configuration beside the graph or
// one folder up.

// In order of preference.
inline constexpr std::array config_names{"genai_config.json", "config.json"};

// What decides how text goes in and comes out. Without the last, none of them counts.
inline constexpr std::array text_file_names{"genai_config.json",
                                            "config.json",
                                            "generation_config.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "chat_template.jinja",
                                            "chat_template.json",
                                            "modules.json",
                                            "1_Pooling/config.json",
                                            "sentence_bert_config.json",
                                            "config_sentence_transformers.json",
                                            "tokenizer.json"};

// A bundle has no folders in it.
[[nodiscard]] std::string name_in_bundle(std::string name);

// Of each, the first that one of `folders` has.
[[nodiscard]] TextFiles find_text_files(const std::vector<std::filesystem::path>& folders);

// Where to look for what belongs to the model in `folder`: there, and one up unless the files
// there may be another model's.
[[nodiscard]] std::vector<std::filesystem::path> folders_of_model(
    const std::filesystem::path& folder);

// By their paths within it, up to two folders down.
[[nodiscard]] std::vector<std::string> onnx_files_in(const std::filesystem::path& folder);

// Among a folder's .onnx files, the one with a usual name, or else the only one; or an
// encoder-decoder's, as PlanChoices has them. Empty if that is not clear.
[[nodiscard]] std::vector<std::string> usual_graphs(const std::vector<std::string>& files);

// Throws `invalid`, listing the candidates.
[[nodiscard]] std::vector<std::filesystem::path> find_graphs_in(
    const std::filesystem::path& folder);

// The first that one of `folders` has.
[[nodiscard]] DecoderConfig read_decoder_config(const std::vector<std::filesystem::path>& folders);

}  // namespace stagepipe

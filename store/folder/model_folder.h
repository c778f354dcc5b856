#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/kinds/decoder_config.h"

namespace stagepipe {

// Models as exporters and the Hub leave them: a folder, with a configuration beside the graph or
// one folder up.

// In order of preference.
inline constexpr std::array config_names{"genai_config.json", "config.json"};

// By their paths within it, up to two folders down.
[[nodiscard]] std::vector<std::string> onnx_files_in(const std::filesystem::path& folder);

// Among a folder's .onnx files, the one with a usual name, or else the only one.
[[nodiscard]] std::optional<std::string> usual_model(const std::vector<std::string>& files);

// Throws `invalid`, listing the candidates.
[[nodiscard]] std::filesystem::path find_model_in(const std::filesystem::path& folder);

// The first that one of `folders` has.
[[nodiscard]] DecoderConfig read_decoder_config(const std::vector<std::filesystem::path>& folders);

}  // namespace stagepipe

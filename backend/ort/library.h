#pragma once

#include <filesystem>
#include <string>

namespace stagepipe {

// lib/stagepipe/ of this installation.
[[nodiscard]] std::filesystem::path carried_folder();

// Another build of ONNX Runtime than the one in that folder. Call it before anything uses one.
void choose_onnxruntime(const std::filesystem::path& library);
[[nodiscard]] std::filesystem::path chosen_onnxruntime();  // Empty if none was.
[[nodiscard]] std::filesystem::path onnxruntime_path();

// This opens it.
[[nodiscard]] std::string onnxruntime_version();

}  // namespace stagepipe

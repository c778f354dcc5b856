#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "model/model.h"

// A bundle is a folder with a plan, and one standard ONNX model for each stage. Each of those takes
// the earlier values that it reads, and gives those of its own that are needed later. The first
// also takes all the model's inputs, and its metadata lists the model's outputs.
namespace stagepipe {

inline constexpr const char* bundle_plan_name = "plan.json";
[[nodiscard]] std::string bundle_stage_name(std::size_t rank);

// Joins the stages into one model again, whose weights lie in the bundle. Throws `invalid`.
[[nodiscard]] Model read_bundle(const std::filesystem::path& folder, std::size_t stage_count,
                                Operators operators);

}  // namespace stagepipe

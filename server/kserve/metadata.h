#pragma once

#include <optional>
#include <string>

#include "stagepipe/engine.h"

// The JSON documents that describe the server and its model.
namespace stagepipe {

[[nodiscard]] std::string server_metadata();
[[nodiscard]] std::string model_metadata(const Engine& engine);

// Without --max-batch, `dims` has the batch dimension too.
[[nodiscard]] std::string model_config(const Engine& engine);

// With no `why_not`, it is ready. A server's answer has no name.
[[nodiscard]] std::string readiness(const std::optional<std::string>& name,
                                    const std::optional<Error>& why_not);
[[nodiscard]] std::string repository_index(const Engine& engine, bool only_ready);

// Triton's statistics extension.
[[nodiscard]] std::string model_statistics(const Engine& engine);

}  // namespace stagepipe

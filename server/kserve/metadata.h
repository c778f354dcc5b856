#pragma once

#include <optional>
#include <string>

#include "engine/catalog/catalog.h"

// The JSON documents that describe the server and its models. gRPC's replies are read from them.
namespace stagepipe {

[[nodiscard]] std::string server_metadata();
[[nodiscard]] std::string model_metadata(const Catalog& catalog, const ModelName& model);

// A config.pbtxt that lists outputs hides the others, unless a request names them.
[[nodiscard]] bool is_offered(const Engine& engine, const std::string& output);

// With 0, a request has no batch axis, and the config's `dims` have all of its dimensions.
[[nodiscard]] std::uint32_t max_batch_size(const Engine& engine);
[[nodiscard]] std::string model_config(const Engine& engine);

// With no `why_not`, it is ready. A server's answer has no name.
[[nodiscard]] std::string readiness(const std::optional<std::string>& name,
                                    const std::optional<Error>& why_not);
[[nodiscard]] std::string repository_index(const Catalog& catalog, bool only_ready);

// Triton's statistics extension. Here, a name or a version that is left out means all.
[[nodiscard]] std::string model_statistics(const Catalog& catalog, const ModelName& model);

// Throws `unsupported` for a load's parameter that would bring a configuration or a file with it.
void check_load_parameter(std::string_view name);

}  // namespace stagepipe

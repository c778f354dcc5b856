#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "graph/signature.h"

// The JSON documents that describe the server and its model.
namespace stagepipe {

[[nodiscard]] std::string server_metadata();
[[nodiscard]] std::string model_metadata(const std::string& name, const Signature& signature);

// With a `max_batch` of 0, `dims` has the batch dimension too.
[[nodiscard]] std::string model_config(const std::string& name, const Signature& signature,
                                       std::uint32_t max_batch,
                                       std::optional<double> sequence_timeout_seconds);

// With no `why_not_ready`, it is ready.
[[nodiscard]] std::string repository_index(const std::string& name, bool is_loading,
                                           const std::optional<Error>& why_not_ready);

}  // namespace stagepipe

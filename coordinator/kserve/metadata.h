#pragma once

#include <string>

#include "runtime/graph/signature.h"

// The JSON documents that describe the server and its model.
namespace stagepipe {

[[nodiscard]] std::string server_metadata();
[[nodiscard]] std::string model_metadata(const std::string& name, const Signature& signature);

// `max_batch_size` is 0: a request gives the model's whole shape, any batch dimension included.
[[nodiscard]] std::string model_config(const std::string& name, const Signature& signature);

}  // namespace stagepipe

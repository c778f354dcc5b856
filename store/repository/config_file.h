#pragma once

#include <string>
#include <vector>

#include "proto/model_config.pb.h"
#include "store/repository/layout.h"

namespace stagepipe {

struct ConfigFile {
  proto::ModelConfig config;
  std::vector<std::string> ignored;  // Fields that change no answer.
};

// A model's config.pbtxt, which it need not have. Throws `invalid`, or `unsupported` with the name
// of a field that would change an answer.
[[nodiscard]] ConfigFile read_config_file(const ModelSnapshot& model);

// Those that its policy picks. Throws `invalid` if there are none, or one is missing.
[[nodiscard]] std::vector<std::uint64_t> versions_to_serve(const proto::ModelConfig& config,
                                                           const ModelSnapshot& model);

}  // namespace stagepipe

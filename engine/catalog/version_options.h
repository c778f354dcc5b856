#pragma once

#include "engine/options/engine_options.h"
#include "store/repository/config_file.h"

namespace stagepipe {

// The options for one version of a repository's model: `defaults`, and over those its
// configuration. Adds to `file.ignored` the parameters that are not ours. Throws `invalid`, also
// for a parameter that would reach beyond the model's folder.
[[nodiscard]] EngineOptions options_for_version(EngineOptions defaults, const ModelSnapshot& model,
                                                std::uint64_t version, ConfigFile& file);

}  // namespace stagepipe

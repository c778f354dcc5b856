#pragma once

#include "engine/options/engine_options.h"
#include "stagepipe/engine.h"
#include "store/repository/config_file.h"

namespace stagepipe {

// The options for one version of a repository's model: `defaults`, and over those its
// configuration. Adds to `file.ignored` the parameters that are not ours. Throws `invalid`, also
// for a parameter that would reach beyond the model's folder.
[[nodiscard]] EngineOptions options_for_version(EngineOptions defaults, const ModelSnapshot& model,
                                                std::uint64_t version, ConfigFile& file);

// Such as "TYPE_FP32".
[[nodiscard]] std::string config_type_of(const ValueType& type);

// Throws unless an engine that has started has the outputs and types that its configuration lists.
void check_declared_ports(const Engine& engine);

// Throws `invalid` if the `fresh` version lacks a file that the `served` one was read from.
void check_is_whole(const EngineOptions& served, const EngineOptions& fresh,
                    const ModelSnapshot& model);

}  // namespace stagepipe

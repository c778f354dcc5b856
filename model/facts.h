#pragma once

#include <map>
#include <string>

#include "model/model.h"
#include "stagepipe/model_facts.h"

namespace stagepipe {

// What a stored model says of itself: see Session.
[[nodiscard]] Metadata metadata_of(const onnx::ModelProto& model);
[[nodiscard]] ModelInfo info_of(const onnx::ModelProto& model);
[[nodiscard]] std::map<std::string, Weight> weights_of(const Model& model);

}  // namespace stagepipe

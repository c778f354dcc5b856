#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// Replaces each call of a local function by its body. Throws `invalid`.
void inline_functions(onnx::ModelProto& model);

}  // namespace stagepipe

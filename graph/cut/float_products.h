#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// For a packed model's segment on the CPU: gives our kernel each MatMul by a large matrix of
// floats. It reads ahead, which ONNX Runtime's does not, and a microbatch has few rows. Returns
// whether there was any.
[[nodiscard]] bool use_own_float_products(onnx::ModelProto& segment);

}  // namespace stagepipe

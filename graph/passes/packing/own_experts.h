#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// Gives our kernel each QMoE that it can run. It rounds its activations just if the model's own
// products do, so it comes before those are replaced.
void use_own_experts(onnx::GraphProto& graph);

}  // namespace stagepipe

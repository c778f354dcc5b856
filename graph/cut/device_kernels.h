#pragma once

#include <onnx/onnx_pb.h>

#include "proto/program.pb.h"

namespace stagepipe {

// Whether a device could be given this node. Ours that it has no counterpart for stay as they are,
// and so run on the CPU; as do users' operators.
[[nodiscard]] bool suits_device(const onnx::NodeProto& node);

// Replaces our own kernels' nodes in a segment's sorted model by ONNX Runtime's, each under its
// name. Notes in `segment` the caches that those need.
void use_device_kernels(onnx::ModelProto& model, proto::Segment& segment);

}  // namespace stagepipe

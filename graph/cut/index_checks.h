#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// A device does not fail on an index that is out of range. This has the CPU check each, beside the
// node that reads it, so that the provider still finds its fusions. Nothing reads those checks, so
// the graph must not be sorted again.
void add_index_checks(onnx::ModelProto& model);

}  // namespace stagepipe

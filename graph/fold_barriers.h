#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// With fixed input shapes, ONNX Runtime would compute everything that depends on shapes alone, and
// attention masks are among that: gigabytes for a long context. This makes the nodes that start
// such tensors depend on a new input, unless some shape is computed from them. Types and shapes
// stay the same, but the graph is good only for inferring them. It must be sorted.
void add_fold_barriers(onnx::ModelProto& model);

}  // namespace stagepipe

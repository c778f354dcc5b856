#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// Puts each node after those it reads from, and otherwise keeps the file's order, which exporters
// write layer by layer. Drops the nodes that no output needs.
// Throws `invalid` for a cycle, and for a value that is made twice or never.
void sort_nodes(onnx::GraphProto& graph);

}  // namespace stagepipe

#pragma once

#include <onnx/onnx_pb.h>

namespace stagepipe {

// Gives each MatMulNBits of 4 or 8 bits to our own kernel. That also takes in a bias that follows
// it, and a gate's silu with its product. It may leave nodes that nothing needs.
void use_own_products(onnx::GraphProto& graph);

}  // namespace stagepipe

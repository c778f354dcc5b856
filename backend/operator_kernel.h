#pragma once

#include "backend/ort/ort_api.h"
#include "backend/ort/pool_allocator.h"
#include "backend/packed_node.h"

namespace stagepipe {

// Runs a registered operator for one node, and holds it to the types that it stated.
class OperatorKernel {
 public:
  OperatorKernel(PackedNode node, PoolAllocator& allocator)
      : node_(std::move(node)), allocator_(allocator) {}

  void compute(Ort::KernelContext context) const;

 private:
  PackedNode node_;
  PoolAllocator& allocator_;
};

// The kernel of a result node. It copies only if ONNX Runtime did not let the two share memory.
void pass_result_on(Ort::KernelContext context);

}  // namespace stagepipe

#pragma once

#include <array>

#include "backend/matrix_reader.h"
#include "backend/ort/pool_allocator.h"
#include "kernels/experts.h"

namespace stagepipe {

// Runs one QuantisedExperts node, and owns its matrices.
class ExpertsKernel {
 public:
  // Repacks them from their files. Throws std::bad_alloc if the allocator refuses.
  ExpertsKernel(const onnx::NodeProto& node, const MatrixReader::Weights& weights,
                const std::filesystem::path& folder, PoolAllocator& allocator);

  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads) const;

 private:
  PoolAllocator& allocator_;
  std::array<Buffer, 2> matrices_;
  std::array<std::vector<float>, 2> biases_;
  kernels::Mixture mixture_;  // Without the rows.
};

}  // namespace stagepipe

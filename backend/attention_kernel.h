#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include <onnx/onnx_pb.h>

#include "backend/ort/ort_api.h"
#include "kernels/attention.h"
#include "stagepipe/buffer.h"

namespace stagepipe {

// Runs one PagedAttention node, and owns its layer's cache. It knows no sequences: each microbatch
// says which blocks are whose.
class AttentionKernel {
 public:
  // The cache takes memory only as its blocks are first written.
  AttentionKernel(const onnx::NodeProto& node, std::size_t cache_blocks);

  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads);
  // Thread-safe.
  [[nodiscard]] std::uint64_t used_bytes() const {
    return used_blocks_ * settings_.form.block_bytes();
  }

 private:
  [[nodiscard]] std::vector<kernels::TokenPlace> find_places(const Ort::KernelContext& context);

  kernels::Attention settings_;
  std::size_t cache_blocks_;
  Buffer cache_;
  std::atomic<std::size_t> used_blocks_ = 0;
};

}  // namespace stagepipe

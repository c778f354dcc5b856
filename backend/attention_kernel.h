#pragma once

#include <vector>

#include <onnx/onnx_pb.h>

#include "backend/layer_cache.h"
#include "backend/ort/ort_api.h"
#include "kernels/attention.h"

namespace stagepipe {

// Runs one PagedAttention node. It knows no sequences: each microbatch says which blocks are whose.
class AttentionKernel {
 public:
  AttentionKernel(const onnx::NodeProto& node, LayerCache& cache);

  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads);

 private:
  [[nodiscard]] std::vector<kernels::TokenPlace> find_places(const Ort::KernelContext& context);

  kernels::Attention settings_;
  bool is_over_source_;
  LayerCache& cache_;
};

// Runs one SourceStore node, on its attention's cache.
struct SourceStoreKernel {
  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads) const;

  kernels::CacheForm form;
  LayerCache& cache;
};

}  // namespace stagepipe

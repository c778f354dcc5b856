#pragma once

#include <vector>

#include <onnx/onnx_pb.h>

#include "backend/layer_cache.h"
#include "backend/ort/ort_api.h"
#include "kernels/recurrence.h"

namespace stagepipe {

// Runs one SlotConvolution or SlotDeltaRule node. Each microbatch says which slots are whose.
class RecurrenceKernel {
 public:
  RecurrenceKernel(const onnx::NodeProto& node, LayerCache& slots);

  void compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
               const kernels::Threads& threads);

 private:
  [[nodiscard]] std::vector<kernels::StateRun> find_runs(const Ort::KernelContext& context);

  std::size_t width_;
  std::size_t state_floats_;
  std::size_t taps_;  // 0 for the delta rule.
  kernels::DeltaRule rule_;
  LayerCache& slots_;
};

}  // namespace stagepipe

#include "backend/recurrence_kernel.h"

#include <algorithm>

#include "backend/kernel_nodes.h"
#include "backend/ort/kernel_inputs.h"
#include "base/error.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

std::size_t size_attribute(const onnx::NodeProto& node, const char* name) {
  return static_cast<std::size_t>(integer_attribute(node, name));
}

}  // namespace

RecurrenceKernel::RecurrenceKernel(const onnx::NodeProto& node, LayerCache& slots)
    : width_(size_attribute(node, "N")),
      state_floats_(size_attribute(node, "state_floats")),
      taps_(size_attribute(node, "taps")),
      rule_{.heads = size_attribute(node, "heads"),
            .query_heads = size_attribute(node, "query_heads"),
            .key_heads = size_attribute(node, "key_heads"),
            .key_size = size_attribute(node, "key_size"),
            .scale = float_attribute(node, "scale")},
      slots_(slots) {}

std::vector<kernels::StateRun> RecurrenceKernel::find_runs(const Ort::KernelContext& context) {
  const auto ends = elements_of<std::int32_t>(context, RecurrenceInput::cumulative_lengths);
  const auto slots = elements_of<std::int32_t>(context, RecurrenceInput::state_slots);
  check_invariant(ends.size() > 1 && slots.size() == 2 * (ends.size() - 1));
  slots_.note_use(std::ranges::max(slots));
  const auto state = [&](std::int32_t slot) { return reinterpret_cast<float*>(slots_.unit(slot)); };
  std::vector<kernels::StateRun> runs;
  for (std::size_t run = 0; run + 1 < ends.size(); ++run) {
    const std::int32_t before = slots[2 * run];
    float* const after = state(slots[2 * run + 1]);
    if (before < 0) std::fill_n(after, state_floats_, 0.0F);
    runs.emplace_back(ends[run], ends[run + 1], before < 0 ? after : state(before), after);
  }
  return runs;
}

void RecurrenceKernel::compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
                               const kernels::Threads& threads) {
  const std::vector<kernels::StateRun> runs = find_runs(context);
  const auto floats = [&](int index) { return elements_of<float>(context, index).data(); };
  auto* const result = context
                           .GetOutput(0, {1, static_cast<std::int64_t>(runs.back().end),
                                          static_cast<std::int64_t>(width_)})
                           .GetTensorMutableData<float>();
  if (taps_ > 0) {
    return kernels::convolve({width_, taps_, floats(RecurrenceInput::weights),
                              floats(RecurrenceInput::bias), floats(RecurrenceInput::rows), result},
                             runs, threads);
  }
  kernels::DeltaRule rule = rule_;
  rule.value_size = width_ / rule.heads;
  rule.queries = floats(RecurrenceInput::rows);
  rule.keys = floats(RecurrenceInput::keys);
  rule.values = floats(RecurrenceInput::values);
  rule.log_decays = floats(RecurrenceInput::log_decays);
  rule.rates = floats(RecurrenceInput::rates);
  rule.result = result;
  kernels::apply_delta_rule(rule, runs, set, threads);
}

}  // namespace stagepipe

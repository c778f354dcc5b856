#pragma once

#include <filesystem>
#include <memory>

#include "partitioner/partition.h"
#include "runtime/graph/input_shapes.h"

namespace stagepipe {

// Everything from the user that decides a plan.
struct PlanChoices {
  std::filesystem::path model;  // A file; or a bundle's folder, with its plan in `cuts.saved`.
  std::size_t bundle_stage_count = 0;  // 0 unless it is a bundle.
  FixedInputs fixed_inputs;
  Operators operators = std::make_shared<OperatorSet>();
  InputSizes sizes;
  ResourceChoices resources;
  CutChoices cuts;
};

// A model, read and sized.
struct SizedModel {
  SizedModel(Model model, const InputSizes& choices)
      : graph(std::move(model)), sizes(size_values(graph, choose_input_shapes(graph, choices))) {}

  Graph graph;
  Sizes sizes;
};

// The model file as it is stored, or the bundle's stages joined.
[[nodiscard]] Model read_whole_model(const PlanChoices& choices);

// Throws `invalid`, also if a saved plan is for another model.
[[nodiscard]] std::unique_ptr<SizedModel> open_model(const PlanChoices& choices);

// Replaces `model` by one whose largest weights are split, if the plan needs that to fit, or is
// clearly better for it.
[[nodiscard]] Partition plan_model(std::unique_ptr<SizedModel>& model,
                                   const std::vector<Resources>& ranks, const PlanChoices& choices);

}  // namespace stagepipe

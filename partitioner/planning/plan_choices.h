#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "partitioner/partition.h"
#include "graph/kinds/state.h"
#include "graph/passes/fixed_inputs.h"

namespace stagepipe {

struct StateChoices {
  static constexpr std::uint32_t default_context = 1024;

  std::vector<StateNames> pairs;
  bool may_generate = false;                   // Whether a decoder's caches are kept as state.
  std::optional<std::uint32_t> max_sequences;  // On each replica.
  std::optional<std::uint32_t> max_context;
};

// Everything from the user that decides a plan.
struct PlanChoices {
  std::filesystem::path model;  // A file; or a bundle's folder, with its plan in `cuts.saved`.
  std::size_t bundle_stage_count = 0;  // 0 unless it is a bundle.
  FixedInputs fixed_inputs;
  Operators operators = std::make_shared<OperatorSet>();
  InputSizes sizes;
  std::uint32_t max_batch = 0;  // 0: requests are not merged.
  StateChoices state;
  ResourceChoices resources;
  CutChoices cuts;
};

}  // namespace stagepipe

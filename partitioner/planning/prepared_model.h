#pragma once

#include <optional>
#include <string>
#include <vector>

#include "partitioner/planning/plan_choices.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// The passes that add or drop nodes, beyond those that every model gets. A plan names its cuts by
// the nodes that these leave, so it records them.
struct Pass {
  static constexpr const char* pack = "pack";
  static constexpr const char* last_logits = "last_logits";
  static constexpr const char* split_quantised = "split_quantised";
};

// A model after the passes that its kind calls for.
struct PreparedModel {
  Model model;
  ModelKind kind = ModelKind::stateless;
  Decoding decoding;
  std::vector<std::string> passes;
  std::uint64_t split_weight_bytes = 0;
  // Of a packed decoder, what was packed. Of a merged one that keeps its If, the prompt's branch.
  std::shared_ptr<const Model> source;
};

// The model file as it is stored; or the bundle's stages, or an encoder-decoder's graphs, joined.
[[nodiscard]] Model read_whole_model(const PlanChoices& choices);

// Reads it. A saved plan in `choices` is brought up to the present format. Throws `invalid`, also
// if that plan is for another model.
[[nodiscard]] PreparedModel prepare_for(PlanChoices& choices);

// The longest sequence that a decoder is planned for, unless that does not fit. Throws `invalid`.
[[nodiscard]] std::uint32_t wanted_context(const Decoder& decoder, const StateChoices& choices);

}  // namespace stagepipe

#pragma once

#include <memory>

#include "partitioner/planning/plan_choices.h"
#include "partitioner/costs.h"
#include "graph/signature.h"

namespace stagepipe {

// What the coordinator must know of a model to take requests for it.
struct Workload {
  enum class Kind : std::uint8_t { stateless, sequences, decoder };

  Kind kind = Kind::stateless;
  InputShapes request_shapes;  // Of a typical request.
  std::uint32_t max_batch = 0;
  std::uint32_t max_sequences = 0;
  std::uint32_t max_context = 0;

  // For a decoder.
  std::uint32_t max_rows = 1;
  std::uint32_t chunk_tokens = 1;
  bool whole_prompts = false;
  std::int64_t vocabulary = 0;
};

// A model that is ready to be cut, sized for its largest microbatch.
struct SizedModel {
  // Throws `invalid` if the choices do not suit it.
  SizedModel(Model model, const PlanChoices& choices);

  // Without the state that clients do not see.
  [[nodiscard]] Signature signature() const;

  Graph graph;
  Workload workload;
  State state;
  InputShapes timed_shapes;  // What `costs` takes its times for.
  Sizes sizes;
  Costs costs;
  std::uint64_t split_weight_bytes = 0;
};

// Whether the stored or prepared model will be served as a decoder.
[[nodiscard]] bool generates(const Model& model, const PlanChoices& choices);

}  // namespace stagepipe

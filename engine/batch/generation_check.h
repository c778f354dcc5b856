#pragma once

#include <map>

#include "coordinator/generation/generation.h"
#include "partitioner/planning/plan_choices.h"
#include "partitioner/planning/workload.h"
#include "runtime/unsplit_model.h"

namespace stagepipe {

// Checks greedy generations by their regret: how far each token's logit is below the best one, when
// the unsplit model's own loop is fed the same tokens. That model does not round its activations.
class GenerationCheck {
 public:
  GenerationCheck(const PlanChoices& choices, const proto::Plan& plan, Decoder decoder);

  // Returns the largest. Throws `failed` if rounding cannot explain it.
  [[nodiscard]] double regret(const Generation& generation, const Tokens& tokens);

 private:
  [[nodiscard]] NamedValues source_caches(const Generation& generation,
                                          const SourceEncoder& encoder);

  Decoder decoder_;
  Signature signature_;
  double allowed_ = 1e-3;
  std::map<Phase, UnsplitModel> unsplit_;
};

}  // namespace stagepipe

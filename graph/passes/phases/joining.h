#pragma once

#include "graph/phase.h"
#include "model/model.h"

namespace stagepipe {

// One prepared model with the phases of graph/phase.h, from Optimum's three prepared graphs. The
// cross phase is what the decoder without a past does to the encoder's result. Throws `invalid`.
[[nodiscard]] Model join_encoder_decoder(Model encoder, Model without_past, Model with_past);

[[nodiscard]] Model only_phase(Model model, Phase phase);

// Adds another phase. Throws `invalid` if they are of different opsets.
void add_phase(Model& model, Model other);

}  // namespace stagepipe
